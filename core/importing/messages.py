"""Messages, whatever they were read from: one at a time, and as the rows of an Arrow table."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from core.data.split import Choice, Flags, Ints

# Unicode's isolates. WhatsApp puts them around the name in a mention, and so do our readers.
NAME_START, NAME_END = "\u2068", "\u2069"
_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # a terminal's colour codes
    r"|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]"  # controls, but for those that are white space
    # Marks of direction and of line breaking. The joiners stay: emoji and Persian need them.
    r"|[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060\u2066\u2067\ufeff\ufffc]"
    r"|&#(?:[xX]200[bB]|8203);"  # how Reddit's editor writes an empty paragraph
    r"|[\ud800-\udfff]"  # JSON can hold half an emoji
)


class Message(NamedTuple):
    """One message, in the form that the reader of every format yields."""

    id: str
    speaker: str | None  # None when it belongs to nobody, like a line spoken in chorus
    text: str
    reply_to: str | None = None
    conversation: str | None = None
    time: float | None = None  # seconds since 1970; without it, row order stands in
    quoted: bool = False  # given only as a query or as context, so it is never a response


TEXT = pa.large_string()
_SCHEMA = pa.schema(zip(Message._fields, [TEXT] * 5 + [pa.float64(), pa.bool_()], strict=True))


@dataclass(frozen=True)
class Source:
    """A built-in or generated community, whose messages are already tidy and linked."""

    messages: Iterable[Message]
    names: Mapping[str, str] = field(default_factory=dict)  # display names, by speaker id
    # (follower, followed). Without follows, two speakers who each replied to the other are friends.
    follows: Sequence[tuple[str, str]] | None = None
    choice: Choice = field(default_factory=Choice)  # how it is to be split


def pair(
    id: str,
    quoted: Iterable[tuple[str | None, str]],
    speaker: str,
    response: str,
    time: float | None = None,
) -> Iterator[Message]:
    """Yield a (query, response) pair as a conversation, each message replying to the one before.

    `quoted` has (author, text) for each turn of context and, last, for the query.
    """
    previous = None
    for turn, (author, text) in enumerate(quoted):
        yield Message(f"{id}/{turn}", author, text, previous, id, time, quoted=True)
        previous = f"{id}/{turn}"
    yield Message(id, speaker, response, previous, id, time)


def mention(who: str) -> str:
    """Write "@" and an id or a name, between invisible marks that show where the name ends."""
    return f"@{NAME_START}{who}{NAME_END}"


def tidy(text: str) -> str:
    """Put a text on one line in NFC, with single spaces and no control or direction marks.

    Zero-width joiners stay, and so do the marks that `mention` puts around a name.
    """
    if not text.isprintable() or "&#" in text:
        text = _INVISIBLE.sub("", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def tidy_name(name: str) -> str:
    """Normalise a name or an id as `tidy` does, and also remove the marks around a mention."""
    return tidy(name.replace(NAME_START, "").replace(NAME_END, ""))


def as_table(messages: Iterable[Message]) -> pa.Table:
    """Collect messages in a table, a batch at a time, as Python's objects take far more memory."""
    batches = []
    stream = iter(messages)
    while rows := list(islice(stream, 50_000)):
        batches.append(pa.record_batch(list(zip(*rows, strict=True)), schema=_SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA)


def with_columns(messages: pa.Table, **columns: pa.Array) -> pa.Table:
    """A table of messages with the given columns in place of those of the same names."""
    return pa.table({name: columns.get(name, messages[name]) for name in _SCHEMA.names}, _SCHEMA)


def has_text(messages: pa.Table) -> Flags:
    """Flag the rows that have text. The rest are gaps, which hold dropped messages' places."""
    return np.asarray(pc.not_equal(messages["text"], ""))


def rows_among(values: pa.Array, among: pa.Array) -> Ints:
    """For each of the `values`, find the first row of `among` that has it, or -1."""
    return np.asarray(pc.index_in(values, value_set=among).fill_null(-1), dtype=np.int64)


def codes(values: pa.ChunkedArray) -> Ints:
    """Give each row an integer code for its value, in order of first appearance, or -1 if null."""
    return rows_among(values, values.unique().drop_null())
