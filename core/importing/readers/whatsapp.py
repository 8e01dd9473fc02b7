"""WhatsApp's "Export chat": a text file for each chat, alone or in a ZIP archive with its media.

    Android    14/03/2024, 18:05 - Name: text
    iPhone     [3/14/24, 6:05:09 PM] Name: text

Timestamps ("stamps") and system notices follow the phone's locale. A line with no timestamp
continues the one before it. Nothing says which message another answers.
"""

import difflib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from core.errors import UserError
from core.importing.messages import Message, tidy, tidy_name
from core.importing.readers import is_worded_as, times
from core.importing.readers.exports import Export, File
from core.importing.reading import Fate, Reading
from core.wording import counted

_LEFT_TO_RIGHT, _RIGHT_TO_LEFT = "\u200e", "\u200f"
_MARKS = "[\u200e\u200f\u202a-\u202e\u061c]*"
_WORDS = r"[^\d\[\]:\u2013-]{0,22}?"  # such as "at" or "p. m."
_CLOCK = rf"{_WORDS}{times.CLOCK}{_WORDS}"
_DATE = times.DATE.replace("(?:[./-]", f"{_MARKS}(?:[./-]").replace(
    r"\d{1,4}", rf"(?:(?:{times.ERA}) ?)?\d{{1,4}}"
)
_STAMP = rf"{_DATE}(?!\d){_CLOCK}|{_CLOCK}\s{_DATE}"
# The start of a line, with a place for the stamp.
_IPHONE = rf"{_MARKS}\[{_MARKS}(?P<stamp>%s)\]\s"
_ANDROID = rf"{_MARKS}(?P<stamp>%s)\s[-\u2013]\s"
_OLD_IPHONE = rf"{_MARKS}(?P<stamp>%s):\s"  # before 2017
_TITLE_LINES = 5  # that someone may have typed above the first message
_SENDER = re.compile(r"(.{1,100}?)[:\uff1a](?:\s|$)")

# WhatsApp's words in angle brackets, in any language. <sarcasm> and <a href=""> are a user's.
_ASIDE = r" ?(?:[^\W\d_][^<>\d=\n]{0,40} |(?![\x00-\x7f])\w)[^<>\d=\n]{0,60}(?<!/)>"
# As in <This message was edited>, at a message's end.
_LAST_ASIDE = re.compile(rf"(?<=\S)\s+{_MARKS}<(?:(?![a-z]){_ASIDE}|\w+ omitted>)\s*$")
_MEDIA = re.compile(
    rf"<{_ASIDE}"  # <Media omitted>
    r"|<[^<>]{0,30}\d{8}-[^<>]+>"  # <attached: 00000012-PHOTO-2024-03-14-18-05-09.jpg>
)
_TAGGED = re.compile(r"\[([^\d\[\]]{1,40})\] ?(.*)")  # [Forwarded] and what was forwarded
_DOCUMENT = re.compile(r"[^/]*(?:•.*|\.[a-z]\w{1,3}\s*)")  # its name, perhaps with its pages
_ATTACHED = re.compile(r"(?P<name>.{1,255}\.\w{2,5}) ?[(\uff08](?P<words>[^()\d]{1,40})[)\uff09]")
_OWN_FILE = re.compile(r"[A-Z]{3}-\d{8}-WA\d+.*|.*\.vcf")  # a photo's name, or a contact card's
_PLACE = re.compile(
    r"(?:.*\n){0,3}(?:.*[:\uff1a] ?)?"  # its name and address, and the word for a location
    r"(?:https?://(?:maps\.(?:google|apple)\.com/(?:maps)?\?|foursquare\.com/v/)\S+"
    r"|-?\d\d?\.\d{4,}, ?-?\d{1,3}\.\d{4,})"
)
_LABEL = r"[^\n:\uff1a]{1,20}[:\uff1a]"
_POLL = re.compile(rf"{_LABEL}\n.+(?:\n{_LABEL}.+ \([^\d\n()]*\d+[^\d\n()]+\))+")  # with its votes
_LONGEST_FORM = 2000  # characters in a place or a poll


@dataclass(slots=True)
class _Entry:
    """A message or a notice: a line with a timestamp, and the lines without one that follow it."""

    line: int
    start: str  # the stamp, with its brackets and marks
    stamp: str
    sender: str | None  # a notice has none
    lines: list[str]


def layout(file: File) -> str | None:
    """Return the regex for how a chat's lines start (Android or iPhone), or None if it is no chat.

    The regex has %s in place of the timestamp. The file's first timestamp decides, as a later line
    in another layout was pasted into a message.
    """
    top = [line for line in file.head().splitlines() if line.strip()][: _TITLE_LINES + 1]
    for number, line in enumerate(top):
        for start in (_IPHONE, _ANDROID, _OLD_IPHONE):
            # Below the first line, something like a stamp may as well be a row of a table.
            if (match := re.match(start % _STAMP, line)) and (not number or _is_time(match)):
                return start
    return None


def read(export: Export, reading: Reading) -> Iterator[Message]:
    chats = export.listing(".txt")
    ids: dict[tuple[object, ...], str] = {}  # by content, as two files may be of one chat
    for file in chats:
        entries, seen, room = _entries(file), Counter[tuple[object, ...]](), str(file.path)
        mark, senders, forwards = _own_mark(entries), _senders(entries), _forward_tags(entries)
        stamps = times.stamps([entry.stamp for entry in entries], reading.options.dates)
        in_order = _in_order(stamps)
        if moved := sum(old is None or old != in_order[n] for n, old in enumerate(stamps)):
            reading.notes.append(
                f"Kept the order of {file.name}, which has {counted(moved, 'stamp')} out of order "
                "or unreadable."
            )
        for entry, stamp, time in zip(entries, stamps, in_order, strict=True):
            sender, id = senders.get(entry.sender), f"{room}/{entry.line}"
            if len(chats) > 1:
                seen[content := (stamp, sender, *entry.lines)] += 1
                id = ids.setdefault((*content, seen[content]), id)
            fate, text = _spoken(entry, mark, forwards) if sender else (Fate.EVENT, "")
            message = Message(id, sender, text, None, room, time)
            if fate == Fate.EVENT:
                reading.drop(fate, entry.lines[0])
                continue
            if sender and fate != Fate.BOT:  # one who only sent photos may still be named by others
                reading.names[sender] = sender
            yield reading.gap(fate, message, entry.lines[0]) if fate else message


def _is_time(start: re.Match[str]) -> bool:
    return times.has_date(times.cell_text(start["stamp"]))


def _entries(file: File) -> list[_Entry]:
    """Split a chat's file into entries, at each line that starts with a timestamp, even garbled."""
    if not (start := layout(file)):
        raise UserError(
            f"{file.name} does not begin as a WhatsApp chat does, with a date, a time and a name. "
            "Give the file that “Export chat” made."
        )
    sound, damaged = re.compile(start % _STAMP), re.compile(start % r"\S.{8,40}?")

    @cache
    def known() -> set[tuple[str | None, int]]:
        """Collect (sender, length of the line's timestamp prefix) from the well-formed lines.

        A line with a garbled timestamp starts an entry only if it nearly matches one of these.
        """
        starts = filter(None, map(sound.match, file.lines()))
        return {(_split_sender(start.string[start.end() :])[0], start.end()) for start in starts}

    entries: list[_Entry] = []
    for number, line in enumerate(file.lines(), start=1):
        match = sound.match(line) or damaged.match(line)
        sender, rest = _split_sender(line[match.end() :].rstrip()) if match else (None, "")
        if match and match.re is damaged:
            # A damaged stamp is about as long as a sound one, and a member's name follows.
            is_entry = sender is not None and sum(map(str.isdecimal, match["stamp"])) > 4
            is_entry = is_entry and any((sender, match.end() + n) in known() for n in range(-2, 3))
        else:
            # A message's line may open with a date too, as in "15/03/2024 19:00 dinner - my place".
            is_entry = bool(match and (sender or _is_time(match)))
        if match and is_entry:
            entries.append(_Entry(number, match[0], match["stamp"], sender, [rest]))
        elif entries and line.strip():
            entries[-1].lines.append(line.rstrip())
    return entries


def _split_sender(line: str) -> tuple[str | None, str]:
    """Split "Name: text" into (sender, text). A notice, even with a colon, has sender None."""
    match = _SENDER.match(line)
    if not match or len(re.findall('["“”„«»]', match[1])) % 2 or line.startswith("- "):
        return None, line
    # A tilde marks the name that someone who is not a contact gave themselves.
    name = tidy_name(match[1])
    return name.lstrip("~ ") or name, line[match.end() :]


def _senders(entries: Sequence[_Entry]) -> dict[str | None, str]:
    """Map each entry's apparent sender to a member's name, omitting those that are notices' words.

    A name with an undecodable byte maps to the closest intact name.
    """
    counts = Counter(entry.sender for entry in entries if entry.sender)
    sound = [name for name in counts if "\ufffd" not in name]
    subjects = tuple(f"{name} " for name in ("You", *counts))
    senders: dict[str | None, str] = {}
    for name, count in counts.items():
        # "Ann changed the description: …" is a notice, while "Ann from work" may be a contact.
        verbiage = sum(word.islower() for word in name.split()[1:])
        if count <= 3 and verbiage >= (3 if name.startswith(subjects) else 5):
            continue
        meant = difflib.get_close_matches(name, sound, 1) if "\ufffd" in name else []
        senders[name] = meant[0] if meant else name  # a bad byte makes no new speaker
    return senders


def _own_mark(entries: Sequence[_Entry]) -> str:
    """Return the Unicode direction mark that an iPhone puts before notices and media placeholders.

    It is the mark of the phone's language. Keyboards put the opposite mark before what people write
    in the other direction. Only a chat with timestamps in brackets has one, and others give "".
    """
    if not entries or "[" not in entries[0].start:
        return ""
    # A chat opens with the notice of encryption, and a line with media opens with the mark.
    evidence = [entries[0].lines[0][:1], *(entry.start for entry in entries)]
    return _RIGHT_TO_LEFT if _RIGHT_TO_LEFT in "".join(evidence) else _LEFT_TO_RIGHT


def _forward_tags(entries: Sequence[_Entry]) -> set[str]:
    """Learn a chat's word for "Forwarded", which is in square brackets before omitted media."""
    tagged = filter(None, (_TAGGED.match(entry.lines[0]) for entry in entries))
    return {match[1] for match in tagged if _MEDIA.match(match[2])}


def _in_order(stamps: Sequence[float | None]) -> list[float | None]:
    """Adjust a chat's timestamps so that they keep the file's order, which is the true one.

    Android may stamp a message days late, and winter time sets the clock back. So the longest
    non-decreasing subsequence is kept, and any other message takes the last kept time before it.
    """
    ends: list[int] = []  # the last index of the best subsequence of each length
    before: dict[int, int | None] = {}
    for n, stamp in enumerate(stamps):
        if stamp is not None:
            length = bisect_right(ends, stamp, key=lambda end: stamps[end] or 0)
            before[n] = ends[length - 1] if length else None
            ends[length : length + 1] = [n]
    kept, last = set[int](), ends[-1] if ends else None
    while last is not None:
        kept.add(last)
        last = before[last]
    opening = min(kept, default=0)  # whose time the messages above it take
    sources = accumulate((n if n in kept else opening for n in range(len(stamps))), max)
    return [stamps[n] for n in sources]


def _spoken(entry: _Entry, mark: str, forwards: set[str]) -> tuple[Fate | None, str]:
    """Return (why the entry is dropped, "") or (None, what its sender wrote).

    `mark` stands before WhatsApp's own words, and `forwards` has the chat's tags for a forward.
    """
    text = "\n".join(entry.lines)
    if aside := _LAST_ASIDE.search(text, max(len(text) - 120, 0)):
        text = text[: aside.start()]
    first, *rest = map(tidy, text.split("\n"))
    below, whole = " ".join(rest), "\n".join([first, *rest])
    if is_worded_as("bot", entry.sender or ""):
        return Fate.BOT, ""
    if is_worded_as("deleted", whole):
        return Fate.DELETED, ""
    if (tag := _TAGGED.match(first)) and (tag[1] in forwards or is_worded_as("forwarded", tag[1])):
        return Fate.FORWARD, ""
    if len(whole) < _LONGEST_FORM and (_PLACE.fullmatch(whole) or _POLL.fullmatch(whole)):
        return Fate.MEDIA, ""

    caption, attached = None, _ATTACHED.fullmatch(first)
    if mark and (opening := entry.start[0]) in _LEFT_TO_RIGHT + _RIGHT_TO_LEFT and opening in text:
        caption = text.partition(opening)[0]
    elif media := _MEDIA.match(whole):
        caption = whole[media.end() :]
    elif is_worded_as("media", first):
        caption = below
    elif attached:
        repeats_name = bool(below) and first.startswith(below)  # as Android does under a document
        is_marked = text.startswith((_LEFT_TO_RIGHT, _RIGHT_TO_LEFT))
        is_own = _OWN_FILE.fullmatch(attached["name"])
        if repeats_name or is_marked or is_own or is_worded_as("attached", attached["words"]):
            caption = "" if repeats_name else below
    if caption is not None:
        is_speech = tidy(caption) and not _DOCUMENT.fullmatch(caption)
        return (None, caption) if is_speech else (Fate.MEDIA, "")

    is_notice = mark and text.startswith(mark) and not first.startswith("@")
    return (Fate.EVENT, "") if is_notice or is_worded_as("event", whole) else (None, text)
