"""Adds and removes members who join after a corpus was made. No model needs training on them."""

from collections.abc import Sequence

from core.data.corpus import MAX_CHARACTERS, Corpus, Pair
from core.data.files import Member, Reply, write_members
from core.errors import UserError
from core.importing import pseudonyms

MAX_REPLIES = 500
_LONGEST_NAME = 80


def add(corpus: Corpus, name: str, replies: Sequence[Pair], friends: Sequence[str]) -> None:
    """Store a new member with masked replies. `friends` are training speakers' ids or handles."""
    name = " ".join(name.split())
    if not 0 < len(name) <= _LONGEST_NAME:
        raise UserError(f"Give the member a name of up to {_LONGEST_NAME} characters.")
    texts = [text for pair in replies for text in (pair.query, pair.response)]
    if not 0 < len(replies) <= MAX_REPLIES or max(map(len, texts)) > MAX_CHARACTERS:
        raise UserError(
            f"Give from 1 to {MAX_REPLIES} replies, of up to {MAX_CHARACTERS:,} characters."
        )
    for friend in friends:
        if corpus.role(friend) != "training":
            raise UserError(
                f"No model was trained on {corpus.display_name(friend)}. Choose training speakers."
            )
    masked = pseudonyms.like_the_corpus(corpus, texts)
    stored = [Reply(query=q, response=r) for q, r in zip(masked[::2], masked[1::2], strict=True)]
    ids = sorted({corpus.speakers[corpus.number(friend)] for friend in friends})
    with corpus.while_stored() as current:
        if current.has(name):
            raise UserError(
                f"{corpus.name} already has someone called {name}. Choose another name."
            )
        write_members(
            current.folder, [*current.members, Member(name=name, replies=stored, friends=ids)]
        )


def remove(corpus: Corpus, name: str) -> None:
    with corpus.while_stored() as current:
        if current.role(name) != "added":
            raise UserError(f"{name} came with the corpus. To leave them out, import it again.")
        staying = [member for member in current.members if member["name"] != current.handle(name)]
        write_members(current.folder, staying)
