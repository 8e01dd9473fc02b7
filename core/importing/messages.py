"""What every source yields: messages, and optionally names and follows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from core.data.identities import Identities
from core.data.split import Choice

T = TypeVar("T")

# Reasons to drop a message that several readers share. Each goes on from "Dropped 12 that".
EVENT = "are system events"
BOT = "are by a bot"
FORWARD = "are forwarded"
DELETED = "were deleted, or are by a deleted account"
MEDIA = "are pictures, files or other media"
MALFORMED = "are not laid out as the format has them"
# What reading a record of the wrong shape raises.
MISREAD = (LookupError, TypeError, AttributeError, ValueError, OverflowError)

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
    id: str
    speaker: str | None  # None when it belongs to nobody, like a line spoken in chorus
    text: str
    reply_to: str | None = None
    conversation: str | None = None
    time: float | None = None  # seconds since 1970; without it, row order stands in
    quoted: bool = False  # given only as a query or as context, so it is never a response


@dataclass
class Source:
    """All but `messages` is read after them, so a streaming reader may fill it in late."""

    messages: Iterable[Message]
    names: dict[str, str] = field(default_factory=dict)  # readable ones, by speaker id
    # (follower, followed). Without follows, two speakers who each replied to the other are friends.
    follows: Sequence[tuple[str, str]] | None = None
    aliases: dict[str, str] = field(default_factory=dict)  # from other names in mentions to ids
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)
    chat: bool = False  # a message without a link answers the one before it
    fiction: bool = False  # its speakers are not people, and keep their names
    tabular: bool = False  # people may have typed, sorted or merged its rows
    unused_columns: list[str] = field(default_factory=list)
    identities: Identities = field(default_factory=Identities)  # once it has pseudonyms
    # Speakers with the word for their role, where the data has a split of its own.
    split: set[tuple[str, str]] = field(default_factory=set)
    choice: Choice = field(default_factory=Choice)  # how it is to be split, by its speakers' ids
    as_exported: bool = False  # it keeps an export's split, and so every one of its pairs
    gaps: int = 0  # how many `gap` has made

    def gap(self, reason: str, message: Message) -> Message:
        """Drops a message that others saw and may have answered, such as a photo.

        What is given back has no text. It holds the message's place until the links are settled,
        so that the next message is not taken to answer an earlier one.
        """
        self.dropped[reason] += 1
        self.gaps += 1
        return message._replace(text="")

    def each(self, records: Iterable[T], read: Callable[[T], Message | None]) -> Iterator[Message]:
        """The messages that `read` finds. An odd record is counted, and spoils no other."""
        for record in records:
            try:
                if message := read(record):
                    yield message
            except MISREAD:
                self.dropped[MALFORMED] += 1


def mention(who: str) -> str:
    """Text that is certain to be a mention, of an id or a name, whatever stands around it."""
    return f"@{NAME_START}{who}{NAME_END}"


def tidy(text: str) -> str:
    """On one line, with single spaces, composed accents and nothing invisible."""
    if not text.isprintable() or "&#" in text:
        text = _INVISIBLE.sub("", text)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def tidy_name(name: str) -> str:
    """The one spelling of a name or an id, whichever keyboard or program wrote it."""
    return tidy(name.replace(NAME_START, "").replace(NAME_END, ""))
