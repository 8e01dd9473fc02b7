"""Reddit dumps: comments, and optionally submissions, as JSON lines, packed or not."""

import html
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from core.importing.messages import Message, Source
from core.importing.readers import files, rows, times
from core.importing.readers.options import Options


def unusable(author: str | None, text: str) -> str:
    if author in (None, "", "[deleted]") or text in ("[deleted]", "[removed]"):
        return "were deleted, or are by a deleted account"
    return "are by a bot" * (author == "AutoModerator")


def read(path: Path, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in files.listing(path, "", *rows.JSON):
            for record in files.records(file, options.encoding):
                message = _message(record)
                if reason := unusable(message.speaker, message.text):
                    source.dropped[reason] += 1
                else:
                    yield message

    source = Source(messages())
    return source


def _message(record: dict[str, Any]) -> Message:
    time, id = times.seconds(record.get("created_utc")), _bare(record["id"])
    if "body" not in record:
        body = record.get("selftext") or ""
        text = f"{record['title']} {'' if body in ('[deleted]', '[removed]') else body}"
        return Message(
            f"t3_{id}", record.get("author"), html.unescape(text), None, f"t3_{id}", time
        )
    post, parent = _bare(record.get("link_id") or ""), record.get("parent_id")
    if not str(parent).startswith(("t1_", "t3_")):  # then only the post's own id tells them apart
        parent = _bare(parent) if parent else post
        parent = f"t3_{parent}" if parent == post else f"t1_{parent}"
    text = html.unescape(record["body"] or "")
    return Message(f"t1_{id}", record.get("author"), text, parent, f"t3_{post}", time)


def _bare(id: str | int) -> str:
    """Some dumps have an id as the number that it is in base 36."""
    return np.base_repr(id, 36).lower() if isinstance(id, int) else id.rpartition("_")[2]
