"""An import's options, the state that it gathers while reading, and its report to the user."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal, TypeVar

from core.errors import UserError
from core.importing.messages import Message, tidy
from core.importing.readers.exports import File
from core.importing.readers.rows import key
from core.wording import counted

Record = TypeVar("Record")
Read = TypeVar("Read")
Genre = Literal[
    "chat",  # a message without a link answers the one before it
    "threads",  # every reply has a link
    "table",  # people may have typed, sorted or merged the rows
    "play",  # the speakers are characters, and keep their names
    "export",  # Friendshot wrote it, so it is masked and has pseudonyms already
]

# What a reader raises when a record is not laid out as its format says.
MISREAD = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
_EXAMPLES = 3  # dropped texts that the account shows for each reason
_TEXTS_COUNTED = 10_000  # for each reason, to find those examples


@dataclass(frozen=True)
class Options:
    """The user's instructions for reading an export, and any table of follows to go with it."""

    columns: Mapping[str, str] = field(default_factory=dict)  # from a role to a column's name
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    format: str | None = None  # or else it is recognised
    follows: Path | File | None = None  # a table of who follows whom
    undirected: bool = False  # each line of the follows is a friendship

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"There is no encoding {self.encoding!r}. Try cp1252.") from None


class Fate(StrEnum):
    """Why a message was dropped, or how it was linked. Each value completes "messages that…"."""

    # Why a message is dropped.
    EVENT = "are system events"
    UNKNOWN_TYPE = "are of a type that Friendshot does not know"
    BOT = "are by a bot"
    CHANNEL = "are by a channel"
    FORWARD = "are forwarded"
    DELETED = "were deleted, or are by a deleted account"
    MEDIA = "are pictures, files or other media"
    MALFORMED = "are not laid out as the format has them"
    EMPTY = "have no text"
    NO_SPEAKER = "have no speaker"
    REPEAT = "repeat an earlier one"
    EDIT = "are another wording of an earlier one"
    LEFT_OUT = "are by someone who is left out"
    MAYBE_LEFT_OUT = "have no author, and may be by someone who is left out"
    # What becomes of a kept message's link.
    PARENT_ABSENT = "answer a message that is not there"
    PARENT_DROPPED = "answer a message that was dropped, and so are no reply"
    UNLINKED = "have no link, and are taken to answer the message before"
    LOOP = "lost a link that led back to themselves"
    SELF_REPLY = "follow on from their own author, and so are no reply"
    JOINED = "go on from their author's last message, and are joined to it"


@dataclass(frozen=True)
class Account:
    """An import's report to the user: how many messages it read, kept and dropped, and why."""

    format: str
    read: int
    kept: int  # messages, of which several may be joined into one turn
    dropped: dict[Fate, int] = field(default_factory=dict)
    links: dict[Fate, int] = field(default_factory=dict)  # of the messages that are kept
    notes: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)
    examples: dict[Fate, dict[str, int]] = field(default_factory=dict)  # commonest dropped texts

    def lines(self, with_notes: bool = True) -> list[str]:
        lines = [f"Read {counted(self.read, 'message')} as {self.format}, and kept {self.kept:,}."]
        for fate, count in self.dropped.items():
            texts = ", ".join(f"“{t}” ({n:,})" for t, n in self.examples.get(fate, {}).items())
            lines.append(f"Dropped messages that {fate}: {count:,}{texts and f', as in {texts}'}.")
        lines += [f"Kept messages that {fate}: {count:,}." for fate, count in self.links.items()]
        lines += self.notes if with_notes else []
        if unused := ", ".join(f"“{column[:60]}”" for column in self.unused_columns):
            which = "this column" if len(self.unused_columns) == 1 else "these columns"
            lines.append(f"Did not use {which}: {unused}.")
        return lines


class Reading:
    """The mutable state of one import: the names, follows, split roles and counts found so far."""

    def __init__(self, options: Options | None = None, genre: Genre = "threads") -> None:
        self.options, self.genre = options or Options(), genre
        self.is_personal = genre not in ("play", "export")  # it has real people's own names
        self.names: dict[str, str] = {}  # display names, by speaker id
        self.aliases: dict[str, str] = {}  # from other names in mentions to ids
        self.follows: Sequence[tuple[str, str]] | None = None
        self.roles: set[tuple[str, str]] = set()  # speakers, with the word for their role
        self.shots: int | None = None  # the shots of the export whose split gave `roles`
        self.notes: list[str] = []
        self.unused_columns: list[str] = []
        self.dropped, self.links = Counter[Fate](), Counter[Fate]()
        self.gaps = 0  # how many `gap` has made
        self._dropped_texts = defaultdict[Fate, Counter[str]](Counter)

    def add_names(self, speaker: str, *names: str | None) -> None:
        """Note the names by which a speaker may be mentioned. The first is the one to show."""
        self.aliases |= dict.fromkeys(filter(None, names), speaker)
        self.names[speaker] = next(filter(None, names), speaker)

    def drop(self, fate: Fate, example: str = "") -> None:
        """Count a dropped message. Pass its text as `example` if it was dropped for its wording."""
        self.dropped[fate] += 1
        example, texts = tidy(example[:200])[:60], self._dropped_texts[fate]
        if example and (example in texts or len(texts) < _TEXTS_COUNTED):
            texts[example] += 1

    def is_speech(self, type: object, speech: str, events: str) -> bool:
        """Whether a record's type matches the regex `speech`. If not, count the record as dropped.

        The reason is `Fate.EVENT` if the type matches `events`, and else `Fate.UNKNOWN_TYPE`. The
        type is matched in lower case, without spaces or punctuation.
        """
        if re.fullmatch(speech, spelling := key(type)):
            return True
        self.drop(Fate.EVENT if re.fullmatch(events, spelling) else Fate.UNKNOWN_TYPE, str(type))
        return False

    def gap(self, fate: Fate, message: Message, example: str = "") -> Message:
        """Drop a message that others saw and may have answered, such as a photo.

        Returns a gap: the message without its text. A gap holds the message's place until the
        links are settled, so that the next message is not taken to answer an earlier one.
        """
        self.drop(fate, example)
        self.gaps += 1
        return message._replace(text="")

    def screened(self, message: Message, reasons: Mapping[Fate, object]) -> Message:
        """Return the message if no value in `reasons` is true, else a `gap` for the first one."""
        fate = next((fate for fate, holds in reasons.items() if holds), None)
        return self.gap(fate, message) if fate else message

    def each(
        self, records: Iterable[Record], read: Callable[[Record], Read | None]
    ) -> Iterator[Read]:
        """Yield `read(record)` for each record, skipping None. Count and skip malformed records."""
        for record in records:
            try:
                if message := read(record):
                    yield message
            except MISREAD:
                self.drop(Fate.MALFORMED)

    def account(self, format: str, kept: int) -> Account:
        dropped, links = dict(+self.dropped), dict(+self.links)
        commonest = {f: dict(c.most_common(_EXAMPLES)) for f, c in self._dropped_texts.items() if c}
        read = kept + self.dropped.total()
        return Account(
            format, read, kept, dropped, links, self.notes, self.unused_columns, commonest
        )
