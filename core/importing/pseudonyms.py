"""Gives speakers pseudonyms, in the corpus's tables and where a message mentions them.

People are numbered as they first appear. Nothing stored is computed from a real id, so the corpus
gives no way to test a guess at one, and yet the same file gives the same corpus anywhere.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from core.data.corpus import Corpus
from core.data.handles import handles, outsiders_handle
from core.data.identities import Identities
from core.data.redaction import Redactor
from core.data.words import UNSPACED
from core.importing import masking
from core.importing.messages import NAME_END, NAME_START, tidy, tidy_name, with_columns
from core.importing.store import Prepared
from core.workspace.migrations import is_hashed_id

Find = Callable[[str], str | None]  # gives the id that goes with a name in any letter case, if any
_LONGEST = 80  # characters in a name
_SIGNS = f"[@\uff20{NAME_START}{NAME_END}]|(?i:u|user)/"  # a text without one has no mention
_SIGN = re.compile(
    r"[@\uff20]|(?<=/)user/"
    r"|(?<![A-Za-z0-9])(?!(?<=\d )u/(?:[dmµμ]?l|[km]?g|hr?)\b)u/",  # but not a dose, as in 5 u/ml
    re.IGNORECASE,
)
_TILDE = re.compile("~ ?")  # WhatsApp's, before a name that is not among the contacts
_MARKED = re.compile(f"{NAME_START}([^{NAME_START}{NAME_END}]{{1,200}}){NAME_END}")
_LETTER = rf"[^\W{UNSPACED}]"
_WITHIN_WORD = re.compile(rf"{_LETTER}(?:(?!_+(?!\w)){_LETTER}|\.[a-z0-9])")  # _ may end italics
# What a stranger's handle looks like. One that opens with a digit is mostly a time or a price.
_HANDLE = re.compile(
    rf"(?:(?=[^\W\d]){_LETTER}++(?:[.-]{_LETTER}++)*+|!?\d{{7,}}+)(?!/\w|\(|{_LETTER})"
    # Where no space ends a word, only a few characters that stand apart can be told to be a name.
    rf"|[{UNSPACED}]{{1,4}}+(?!\w)|[{UNSPACED}]\w{{1,7}}+(?=[ :\uff1a@])"
)
_REDDITOR = re.compile(r"(?:[A-Za-z0-9_-]|\\_){3,30}+")
# Words after @ that call on everyone, mean "at", or are code; and units after u/.
_NOT_NAMES = frozenset(
    """here channel everyone all home work school noon midnight night lunch dinner the my your
    override deprecated param return returns throws property staticmethod classmethod dataclass
    media import keyframes latest mol min sec day hour week dose she her him they them""".split()
)


class Pseudonyms:
    """The pseudonyms of one import's speakers, and of the others whom they mention."""

    def __init__(self, speakers: list[str], names: Mapping[str, str], left_out: set[str]) -> None:
        """Number the real ids in `speakers`. `names` maps case-folded names to real ids.

        `left_out` has the real ids of those who have not consented.
        """
        self._ids = {real: f"speaker-{n}" for n, real in enumerate(speakers, start=1)}
        self._speakers, self._names, self._left_out = len(speakers), names, left_out
        self._handles = handles(self._ids.values(), {})
        self._known = _with_short_forms(names)

    def in_texts(self, texts: pa.Array) -> pa.Array:
        """Mask e-mail addresses and phone numbers, and put pseudonymous handles in mentions.

        The names of people who are left out are replaced everywhere, not only in mentions.
        """
        texts = masked(texts, self._names, lambda t: _with_handles(t, self._find, self._handle))
        return self._without_left_out(texts)

    def only_for_left_out(self, texts: pa.Array, shown: Mapping[str, str]) -> pa.Array:
        """Mask texts as `in_texts` does, but mention all who consented by their names, `shown`."""
        shown = {**shown, **{real: self._handle(real) for real in sorted(self._left_out)}}
        return self._without_left_out(masked(texts, self._names, partial(unmarked, names=shown)))

    def _without_left_out(self, texts: pa.Array) -> pa.Array:
        # Other names are hidden only on export, but those of the left out are stored nowhere.
        left_out = {name: real for name, real in self._names.items() if real in self._left_out}
        redactor = Redactor((name, self._handle(real)) for name, real in left_out.items())
        return masking.rewritten(texts, ".", redactor) if left_out else texts

    def in_tables(self, prepared: Prepared) -> Prepared:
        """Replace speaker ids with pseudonyms, and message and conversation ids with numbers."""
        turns, ids, rooms = prepared.turns, self._ids, prepared.turns["conversation"]
        turns = with_columns(
            turns,
            speaker=pa.array(ids.values()).take(pc.index_in(turns["speaker"], pa.array(ids))),
            id=pa.array(np.arange(len(turns))),
            reply_to=pc.index_in(turns["reply_to"], turns["id"]),
            conversation=pc.index_in(rooms, rooms.unique().drop_null()),
        )
        # The follows are sorted anew, as their file may be sorted by real id.
        follows = prepared.follows and sorted({(ids[a], ids[b]) for a, b in prepared.follows})
        roles = {ids[speaker]: role for speaker, role in prepared.choice.roles.items()}
        choice, identities = replace(prepared.choice, roles=roles), self._identities(prepared.names)
        return Prepared(turns, {}, follows, choice, prepared.shots, identities, prepared.leaves_out)

    def _identities(self, readable: Mapping[str, str]) -> Identities:
        """Build the private record of who has each pseudonym, omitting people who are left out.

        `readable` maps real ids to display names.
        """
        # A member who never wrote is among the names too, as they may be mentioned later.
        names = {name: self._id(id) for name, id in self._names.items() if id not in self._left_out}
        ids = {real: id for real, id in self._ids.items() if real not in self._left_out}
        shown = {id: tidy_name(readable.get(real, real)) for real, id in ids.items()}
        return Identities(ids, names, shown)

    def _find(self, name: str) -> str | None:
        return name if name in self._ids else self._known.get(name.casefold())

    def _id(self, real: str) -> str:
        return self._ids.setdefault(real, f"mentioned-{len(self._ids) + 1 - self._speakers}")

    def _handle(self, real: str) -> str:
        if (id := self._id(real)) not in self._handles:
            self._handles[id] = outsiders_handle(id)
        return self._handles[id]


def masked(texts: pa.Array, members: Iterable[str], in_mentions: Callable[[str], str]) -> pa.Array:
    """Mask e-mail addresses and phone numbers, and pass texts with a mention through `in_mentions`.

    `members` are the speakers' names, some of which may be phone numbers.
    """
    # Addresses go first, as their @ is no mention. Phones go last, as a mention may be a number.
    texts = masking.rewritten(masking.mask_addresses(texts), _SIGNS, in_mentions)
    return masking.Phones(members, texts).masked(texts)


def like_the_corpus(corpus: Corpus, texts: Sequence[str]) -> list[str]:
    """Tidy and mask a new member's texts, with pseudonyms in mentions if the corpus has them."""
    identities, speakers = corpus.identities, corpus.training_speakers
    has_pseudonyms = all(is_hashed_id(s) or re.fullmatch(r"speaker-\d+", s) for s in speakers)
    known = _with_short_forms(identities.names)
    strangers: dict[str, str] = {}

    def find(name: str) -> str | None:
        if name == name.strip() and corpus.has(name):
            return corpus.speakers[corpus.number(name)]
        return identities.ids.get(name) or known.get(name.casefold())

    def shown(id: str) -> str:
        if corpus.has(id):
            return corpus.handle(id)
        if not re.fullmatch(r"mentioned-\d+", id):
            id = strangers.setdefault(id, f"stranger-{len(corpus.members)}-{len(strangers)}")
        return outsiders_handle(id)

    def in_mentions(text: str) -> str:
        return _with_handles(text, find, shown) if has_pseudonyms else text

    return list(masked(pa.array(map(tidy, texts)), identities.names, in_mentions).to_pylist())


def _with_handles(text: str, find: Find, shown: Callable[[str], str]) -> str:
    """Replace the name in each mention with `shown(id)`. An unknown name stands as its own id."""
    parts, done = [], 0
    for sign in _SIGN.finditer(text):
        if sign.start() >= done and (mentioned := _mentioned(sign, find)):
            parts += [text[done : sign.end()], shown(mentioned[0])]
            done = mentioned[1]
    return unmarked("".join([*parts, text[done:]]), {})


def _mentioned(sign: re.Match[str], find: Find) -> tuple[str, int] | None:
    """Return (id, end in the text) for the mention after a sign such as @, or None if it is none.

    A name that `find` does not know is returned case-folded, in place of an id.
    """
    text, at = sign.string, sign.end()
    at += len(tilde[0]) if (tilde := _TILDE.match(text, at)) else 0
    if marked := _MARKED.match(text, at):
        name = tidy_name(marked[1]).lstrip("~ ")
        return find(name) or name.casefold(), marked.end()
    for end in range(min(at + _LONGEST, len(text)), at, -1):
        id = find(name := text[at:end])
        # "@7" is more likely a time than the speaker whose id is 7.
        if id and not (_WITHIN_WORD.match(text, end - 1) or re.fullmatch(r"\d\d?", name)):
            return id, end
    before = text[max(sign.start() - 12, 0) : sign.start()]
    if len(sign[0]) == 1:
        # After a word it is an address or a version, and after a backtick it is code.
        match = None if re.search(r"[A-Za-z0-9`]$", before) else _HANDLE.match(text, at)
    else:
        # Elsewhere, /user/ is a part of some path.
        is_link = len(sign[0]) == 2 or re.search(r"(^|[\s(\[]|reddit\.com)/$", before)
        match = _REDDITOR.match(text, at) if is_link else None
    if not match or match[0].casefold() in _NOT_NAMES:
        return None
    name = match[0].replace("\\", "").removeprefix("!")
    return find(name) or name.casefold(), match.end()


def unmarked(text: str, names: Mapping[str, str]) -> str:
    """Remove the marks that `mention` put around ids, and show each id's name, if it has one."""
    text = _MARKED.sub(lambda match: names.get(match[1], match[1]), text)
    return text.replace(NAME_START, "").replace(NAME_END, "")


def _with_short_forms(names: Mapping[str, str]) -> dict[str, str]:
    """Extend a map of case-folded names to ids with the short forms that people type.

    A form that fits two people maps to itself, so that it is hidden as an unknown name is.
    """
    forms: dict[str, str] = {}
    for name, id in names.items():
        for form in _short_forms(name):
            forms[form] = id if forms.get(form, id) == id else form
    return forms | dict(names)


def _short_forms(name: str) -> Iterator[str]:
    """Yield the ways to type a name after @, such as "ann" and "ann_lee" for "ann lee"."""
    if re.fullmatch(r"\+[\d\W]{8,}", name):  # WhatsApp mentions a phone number by its digits
        yield from (digits := re.sub(r"\D", "", name), f"+{digits}")
        return
    # Without a tag, an emoji or Discord's #1234 around it.
    bare = re.sub(r"^(\[[^]]*\]|\W)+|(#\d{4}|\W)+$", "", name)
    for form in (bare.partition(" ")[0], *(bare.replace(" ", gap) for gap in (" ", "_", ".", ""))):
        if len(form) > 1 and form not in _NOT_NAMES and not form[0].isdigit():
            yield form
