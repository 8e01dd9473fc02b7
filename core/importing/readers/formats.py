"""The table of formats, and how a file's is recognised."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from core.errors import UserError
from core.importing.messages import Source
from core.importing.readers import (
    convokit,
    discord,
    files,
    reddit,
    rows,
    slack,
    table,
    tei,
    telegram,
    weibo,
)
from core.importing.readers.options import Options

READERS: dict[str, Callable[[Path, Options], Source]] = {
    "table": table.read,
    "pairs": partial(table.read, kinds=["pairs"]),
    "messages": partial(table.read, kinds=["messages"]),
    "convokit": convokit.read,
    "reddit": reddit.read,
    "slack": slack.read,
    "discord": discord.read,
    "telegram": telegram.read,
    "weibo": weibo.read,
    "tei": lambda path, _: tei.read(path),
}
# Keys that, all together, only this format's JSON begins with.
_KEYS = [
    ("discord", {"guild", "channel", "messages"}),
    ("telegram", {"messages", "type", "date"}),
    ("telegram", {"about", "chats"}),
    ("telegram", {"about", "personal_information"}),
    ("reddit", {"author", "body", "link_id"}),
    ("reddit", {"author", "body", "created_utc"}),
    ("reddit", {"author", "title", "selftext"}),
    ("convokit", {"reply-to", "meta"}),
]


def named(format: str) -> str:
    format = format.lower()
    if format not in READERS and f".{format}" not in rows.SUFFIXES:
        raise UserError(f"Unknown format {format[:40]!r}. Choose from: {', '.join(READERS)}.")
    return format if format in READERS else "table"


def recognise(path: Path) -> str:
    if convokit.find(path):
        return "convokit"
    if path.is_dir() and slack.find(path):
        return "slack"
    found = files.listing(path)
    suffixes = set(map(files.suffix, found))
    if ".xml" in suffixes:
        return "tei"
    if suffixes & {*weibo.SUFFIXES}:
        return "weibo"
    for file in found:
        if files.suffix(file) in rows.JSON or (file.suffix == ".zst" and not files.suffix(file)):
            keys = set(re.findall(r'(?<!\\)"([\w-]+)"\s*:', files.head(file)))
            if format := next((format for format, its in _KEYS if its <= keys), None):
                return format
    if suffixes & {*rows.SUFFIXES}:
        return "table"
    raise UserError(
        f"Can't tell the format of {path.name}. Name it with --format: {', '.join(READERS)}."
    )
