"""Reddit dumps: comments, and optionally submissions, as JSON lines, packed or not."""

import html
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from core.importing.messages import BOT, DELETED, Message, Source, tidy_name
from core.importing.readers import files, rows, times
from core.importing.readers.exports import Export
from core.importing.readers.options import Options

DELETED_ACCOUNT = "[deleted]"
CSV_COLUMNS = {"author", "body"}  # those of a dump that was saved as a table
_REMOVED = re.compile(r"\[(deleted|removed)\]|\[ ?(deleted|removed) by \w.*\]", re.IGNORECASE)


def read(export: Export, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in export.listing("", *rows.JSON):
            yield from source.each(files.records(file), lambda r: screened(_message(r), source))

    source = Source(messages())
    return source


def screened(message: Message, source: Source) -> Message:
    """The message, or a gap in its place if no person's words are left of it."""
    if message.speaker in ("", DELETED_ACCOUNT) or _REMOVED.fullmatch(message.text.strip()):
        return source.gap(DELETED, message)
    return source.gap(BOT, message) if message.speaker == "AutoModerator" else message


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
    """Some dumps have an id as the number that it is in base 36."""
    return np.base_repr(id, 36).lower() if isinstance(id, int) else id.rpartition("_")[2]
