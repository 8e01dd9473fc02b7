"""Messenger's JSON, from Facebook's download of your information. Instagram's is laid out alike.

Chats that are end-to-end encrypted are downloaded apart, and have other names for the same keys.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from core.importing.messages import DELETED, EVENT, MEDIA, Message, Source, tidy_name
from core.importing.readers import files, times
from core.importing.readers.exports import Export, File
from core.importing.readers.options import Options

_TITLES = ("thread_path", "threadName", "title")  # what names a thread, best first
_NOBODY = {"", "facebook user", "instagram user", "messenger user"}
_MEDIA_KEYS = {"photos", "videos", "audio_files", "files", "gifs", "sticker", "share", "media"}
# Most notices are stored as messages of whoever caused them, and only their wording tells.
_DEED = re.compile(
    r"(named the group|changed the (group|chat|theme)|created (the group|a poll)|left the group"
    r"|set (the|your|his|her|their) (own )?(nickname|emoji|quick reaction|theme)|pinned a message"
    r"|cleared (the|your|his|her|their) (own )?nickname|(added|removed) .+ (to|from) the group"
    r"|(joined|started|missed) (the|a|an|your) (video |audio )?(call|chat)|voted for .+ poll"
    r"|(removed|changed) (his|her|their|your) vote|waved (at|hello to) |reacted \S+ to your mess"
    r"|liked a message|unsent a message)"
)
_NOTICE = re.compile(
    r"Reacted \S+ to your message|Liked a message|This poll is no longer available"
    r"|You are now connected on Messenger|The (video )?(call|chat) ended"
)
_SENT = re.compile(r"sent (an?|\d+) (attachment|photo|video|GIF|sticker|link|voice \w+|live \w+)")


def read(export: Export, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in export.listing(".json"):
            yield from _part(file, source)

    source = Source(messages(), chat=True)
    return source


def _part(file: File, source: Source) -> Iterator[Message]:
    """A thread comes in files of up to 10,000 messages, with its name after them."""
    said, titles, seen = [], {}, Counter[str]()
    for place, value in files.items(file, {"messages.item", "participants.item.name", *_TITLES}):
        if place == "messages.item":
            said.append(value)
        elif place in _TITLES:
            titles[place] = str(value)
        elif (name := tidy_name(_decoded(value or ""))).casefold() not in _NOBODY:
            source.names[name] = name
    thread = next((titles[t] for t in _TITLES if titles.get(t)), str(file.path.parent))

    def message(record: dict[str, Any]) -> Message | None:
        if "senderName" in record:
            sender, text, time = record["senderName"], record.get("text"), record["timestamp"]
        else:
            sender, text = (_decoded(record.get(key) or "") for key in ("sender_name", "content"))
            time = record["timestamp_ms"]
        # There are no ids. These let two downloads of one thread be merged.
        id = f"{thread}/{time}/{sender}"
        seen[id] += 1
        found = Message(
            f"{id}/{seen[id]}", tidy_name(sender), text or "", None, thread, times.seconds(time)
        )
        return _screened(found, record, source)

    newest_first = not (said and isinstance(said[0], dict) and "senderName" in said[0])
    yield from source.each(reversed(said) if newest_first else said, message)


def _screened(message: Message, record: dict[str, Any], source: Source) -> Message | None:
    sender = message.speaker or ""
    if sender.casefold() in _NOBODY or record.get("is_unsent") or record.get("isUnsent"):
        return source.gap(DELETED, message)
    subjects = (f"{name} " for name in (sender, sender.split()[0], "You", "A contact"))
    subject = next(filter(message.text.startswith, subjects), None)
    deed = message.text.removeprefix(subject) if subject and message.text.endswith(".") else ""
    if (
        "call_duration" in record
        or record.get("type") in ("Call", "Subscribe", "Unsubscribe")
        or _DEED.match(deed)
        or _NOTICE.fullmatch(message.text.strip(" ."))
    ):
        source.dropped[EVENT] += 1
        return None
    has_media = any(record.get(key) for key in _MEDIA_KEYS)
    # "Ada sent a photo." is translated, but in any language it stands beside media.
    if _SENT.match(deed) or (has_media and (not message.text or (deed and subject != "You "))):
        return source.gap(MEDIA, message)
    return message


def _decoded(text: str) -> str:
    """The export escapes each byte of UTF-8 as if it were a character. Some tools mend that."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text
