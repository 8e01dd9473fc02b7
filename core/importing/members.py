"""Members who joined after the corpus was made. No model is trained on them, or needs to be."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa

from core import workspace
from core.data.corpus import MAX_CHARACTERS, MEMBERS, Corpus, Pair
from core.errors import UserError
from core.importing import store
from core.importing.masking import mask
from core.workspace import migrations

MAX_REPLIES = 500
_LONGEST_NAME = 80


def add(corpus: Corpus, name: str, replies: Sequence[Pair], friends: Sequence[str]) -> None:
    """`friends` are ids or handles of training speakers."""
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
                f"No model was trained on {corpus.handle(friend)}. Choose training speakers."
            )
    masked = mask(pa.array(texts)).to_pylist()
    member = {
        "name": name,
        "replies": [asdict(Pair(*masked[n : n + 2])) for n in range(0, len(masked), 2)],
        "friends": sorted({corpus.speakers[corpus.number(friend)] for friend in friends}),
    }
    with store.lock(corpus.name):
        now = Corpus(corpus.folder)
        if now.has(name):
            raise UserError(
                f"{corpus.name} already has someone called {name}. Choose another name."
            )
        _write(now, [*now.members, member])


def remove(corpus: Corpus, name: str) -> None:
    with store.lock(corpus.name):
        now = Corpus(corpus.folder)
        if now.role(name) != "added":
            raise UserError(f"{name} came with the corpus. To leave them out, import it again.")
        _write(now, [member for member in now.members if member["name"] != now.handle(name)])


def _write(corpus: Corpus, members: list[dict]) -> None:
    content = json.dumps(migrations.stamped("members", {"members": members}), indent=1)
    workspace.write_file(corpus.folder / MEMBERS, content.encode())
