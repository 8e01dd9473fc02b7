"""Messenger's JSON, from Facebook's download of your information. Instagram's is laid out alike.

Chats that are end-to-end encrypted are downloaded apart, and have other names for the same keys.
Most notices are stored as messages of whoever caused them, as in "Nora liked a message".
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import partial
from typing import Any

from core.data.words import UNSPACED
from core.importing.messages import Message, tidy, tidy_name
from core.importing.readers import is_worded_as, times
from core.importing.readers.exports import Export, File
from core.importing.readers.rows import key
from core.importing.reading import Fate, Reading

_TITLES = ("thread_path", "threadName", "title")  # what names a thread, best first
_MEDIA_KEYS = {"photos", "videos", "audio_files", "files", "gifs", "sticker", "share", "media"}
_USERNAME = re.compile(r"[a-z0-9._]{3,30}(?= )")
_REPEATS = 3  # a text that follows its sender's name this often is a notice, in any language
# A whole sentence with an emoji in it.
_REACTION = re.compile(r".+[\u2600-\u27bf\U0001f300-\U0001faff].*\w.*[.。।]")
_EDITED = re.compile(r"(.+?)\s*\((\w+)\)\s*", re.DOTALL)
_EDIT_WINDOW = 15 * 60  # seconds for which a message can be edited


def read(export: Export, reading: Reading) -> Iterator[Message]:
    deeds = Counter[str]()  # how often each text follows its sender's name
    for file in export.listing(".json"):
        part = list(_part(file, reading))
        deeds.update(_wording(_deed(message)[1]) for message, _ in part)
        screened = (_screened(message, record, deeds, reading) for message, record in part)
        yield from _without_edits(filter(None, screened), reading)


def _part(file: File, reading: Reading) -> Iterator[tuple[Message, dict[str, Any]]]:
    """Read one file of a thread, of up to 10,000 records, as (message, record), oldest first."""
    records, titles, seen, decoded = [], {}, Counter[str](), _decoder(file)
    for place, value in file.items({"messages.item", "participants.item.name", *_TITLES}):
        if place == "messages.item":
            records.append(value)
        elif place in _TITLES:
            titles[place] = str(value)
        else:
            name = tidy_name(decoded(value or ""))
            if not (is_worded_as("nobody", name) or is_worded_as("bot", name)):
                reading.names[name] = name
    thread = next((titles[t] for t in _TITLES if titles.get(t)), str(file.path.parent))

    def message(record: dict[str, Any]) -> tuple[Message, dict[str, Any]]:
        if "senderName" in record:
            sender, text, time = record["senderName"], record.get("text"), record["timestamp"]
        else:
            sender, text = (decoded(record.get(name) or "") for name in ("sender_name", "content"))
            time = record["timestamp_ms"]
        # There are no ids. These let two downloads of one thread be merged.
        seen[id := f"{thread}/{time}/{sender}"] += 1
        fields = tidy_name(sender), tidy(text or ""), None, thread, times.seconds(time)
        return Message(f"{id}/{seen[id]}", *fields), record

    newest_first = not (records and isinstance(records[0], dict) and "senderName" in records[0])
    return reading.each(reversed(records) if newest_first else records, message)


def _deed(message: Message) -> tuple[str, str]:
    """Split "Nora liked it", if Nora sent it, into ("Nora", "liked it"): the name and the deed.

    A text that does not open with its sender's name or a username gives ("", "").
    """
    sender = message.speaker or ""
    # Some languages put a word before the name, as in "A Nora le gustó un mensaje".
    for text in (message.text, message.text.partition(" ")[2]):
        subjects = [sender, sender.partition(" ")[0]]
        if username := _USERNAME.match(text):  # only a dot, a digit or a _ tells it from a word
            subjects += [username[0]] if re.search(r"[a-z][._\d]+\w|_", username[0]) else []
        for subject in filter(text.startswith, filter(None, subjects)):
            if re.match(f"[ {UNSPACED}님]", rest := text.removeprefix(subject)):
                return subject, rest.strip()
    return "", ""


def _wording(deed: str) -> str:
    """Strip the emoji from a phrase such as "reacted 😆", so that similar notices count as one."""
    return " ".join(re.findall(rf"[{UNSPACED}]|\S*\w\S*", deed))


def _screened(
    message: Message, record: dict[str, Any], deeds: Counter[str], reading: Reading
) -> Message | None:
    """Return the message, a gap if it is dropped, or None if it is one of Messenger's notices.

    `deeds` counts how often each phrase follows its sender's name, as a frequent one is a notice.
    """
    sender, text = message.speaker or "", message.text
    if is_worded_as("nobody", sender) or record.get("is_unsent") or record.get("isUnsent"):
        return reading.gap(Fate.DELETED, message)
    if is_worded_as("bot", sender):
        return reading.gap(Fate.BOT, message)
    subject, deed = _deed(message)
    has_media = any(record.get(name) for name in _MEDIA_KEYS)
    # "Ada sent a photo." is translated, but in any language it stands beside media.
    if has_media and (not text or (deed and text.endswith("."))):
        return reading.gap(Fate.MEDIA, message, text)
    is_first = text.startswith(subject)
    anyone = re.fullmatch(r"(?:You|A contact) (.+\.)", text)
    listed = anyone[1] if anyone else deed if is_first else ""  # what is looked up in notices.toml
    if is_worded_as("sent", listed):
        return reading.gap(Fate.MEDIA, message, text)

    first_word, _, rest = text.partition(" ")
    # Few people speak of themselves by their full name or their username, even once.
    is_formal = re.search(r"[ ._\d]", subject) and sender[:3].casefold() in subject.casefold()
    needed = 1 if is_first and (is_formal or _REACTION.fullmatch(deed)) else _REPEATS
    is_plain = not (re.search("[,?!]", deed) or is_worded_as("introduction", deed))
    if (
        "call_duration" in record
        or key(record.get("type")) in ("call", "subscribe", "unsubscribe")
        or is_worded_as("deed", listed)
        or is_worded_as("announcement", text)
        or any(is_worded_as("reaction", t) for t in (text, deed, rest * (len(first_word) > 3)))
        or (is_plain and " " in _wording(deed) and deeds[_wording(deed)] >= needed)
    ):
        reading.drop(Fate.EVENT, text)
        return None
    return message


def _without_edits(messages: Iterator[Message], reading: Reading) -> list[Message]:
    """Put an edited message's last wording in place of its first, as Instagram lists both."""
    kept: list[Message] = []
    for message in messages:
        edit = _EDITED.fullmatch(message.text) if message.text.endswith(")") else None
        if edit:
            is_sure = is_worded_as("edited", edit[2])  # in other languages, it must be more alike
            message = message._replace(text=edit[1]) if is_sure else message
            recent = {
                kept[n].text[:500]: n
                for n in range(len(kept))[-100:]
                if kept[n].speaker == message.speaker
                and (message.time or 0) - (kept[n].time or 0) <= _EDIT_WINDOW
            }
            if alike := get_close_matches(edit[1][:500], recent, 1, 0.5 if is_sure else 0.8):
                original = recent[alike[0]]
                reading.drop(Fate.EDIT, kept[original].text)
                kept[original] = kept[original]._replace(text=edit[1])
                continue
        kept.append(message)
    return kept


def _decoder(file: File) -> Callable[[str], str]:
    """Return a function that repairs a file's texts, as Messenger writes "é" as "Ã©".

    If the file's accents are already right, the function changes nothing.
    """
    content = file.read_bytes()  # those bytes are JSON's escapes, unless it was saved again
    first_bytes = re.findall(rb"(?:\\u00[c-fC-F].|\xc3.)(\\u00[89abAB]|\xc2)?", content)
    if first_bytes.count(b"") > 0.8 * len(first_bytes):  # no second byte follows: they are accents
        return str
    bytes_of = re.compile("[\x80-\xff]+")
    return partial(bytes_of.sub, lambda run: run[0].encode("latin-1").decode(errors="replace"))
