"""Reddit's dumps, and ConvoKit's corpora, many of which come from those."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from core.importing.messages import Message, tidy_name
from core.importing.readers import rows, times
from core.importing.readers.exports import Export
from core.importing.readers.rows import plain
from core.importing.reading import Fate, Reading

DELETED_ACCOUNT = "[deleted]"
CSV_COLUMNS = {"author", "body"}  # those of a dump that was saved as a table
_REMOVED = re.compile(r"\[(deleted|removed)\]|\[ ?(deleted|removed) by \w.*\]", re.IGNORECASE)


def read(export: Export, reading: Reading) -> Iterator[Message]:
    """Read Reddit's dumps of comments, and optionally submissions, as JSON lines, .gz or .zst."""
    for file in export.listing("", *rows.JSON):
        yield from reading.each(file.records(), lambda r: screened(_message(r), reading))


def screened(message: Message, reading: Reading) -> Message:
    """Return the message, or a gap in its place if it was removed or is AutoModerator's."""
    if message.speaker in ("", DELETED_ACCOUNT) or _REMOVED.fullmatch(message.text.strip()):
        return reading.gap(Fate.DELETED, message)
    return reading.gap(Fate.BOT, message) if message.speaker == "AutoModerator" else message


def _message(record: dict[str, Any]) -> Message:
    time, id = times.seconds(record.get("created_utc")), _bare(record["id"])
    author = tidy_name(record.get("author") or "")
    if "body" not in record:
        title, body = record["title"], (record.get("selftext") or "").strip()
        text = title if _REMOVED.fullmatch(body) else f"{title} {body}"
        return Message(f"t3_{id}", author, html.unescape(text), None, f"t3_{id}", time)
    post, parent = _bare(record.get("link_id") or ""), record.get("parent_id")
    if not str(parent).startswith(("t1_", "t3_")):  # then only the post's own id tells them apart
        parent = _bare(parent) if parent else post
        parent = f"t3_{parent}" if parent == post else f"t1_{parent}"
    text = html.unescape(record["body"] or "")
    return Message(f"t1_{id}", author, text, parent, f"t3_{post}", time)


def _bare(id: str | int) -> str:
    """A Reddit id without a prefix such as "t1_". Some dumps' integers are written in base 36."""
    return np.base_repr(id, 36).lower() if isinstance(id, int) else id.rpartition("_")[2]


def read_convokit(export: Export, reading: Reading) -> Iterator[Message]:
    """Read a ConvoKit corpus: utterances.jsonl, or the older utterances.json."""

    def message(record: dict[str, Any]) -> Message:
        speaker, time = tidy_name(_either(record, "speaker", "user") or ""), None
        with suppress(ValueError, OverflowError):  # it may be anything at all
            time = times.seconds(record.get("timestamp"))
        # ConvoKit writes "reply-to", but its manual says "reply_to".
        links = _either(record, "reply-to", "reply_to"), _either(record, "conversation_id", "root")
        message = Message(plain(record["id"]), speaker, plain(record["text"]), *links, time)
        return screened(message, reading)

    # A folder may have the same utterances in both forms, of which the newer sorts last.
    for file in {f.path.parent: f for f in export.listing(".jsonl", ".json")}.values():
        yield from reading.each(file.records(), message)


def _either(record: dict[str, Any], first: str, second: str) -> str | None:
    return plain(record.get(first, record.get(second))) or None
