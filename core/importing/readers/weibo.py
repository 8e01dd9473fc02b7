"""The database of dataabc/weibo-crawler, weibodata.db."""

import html
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from core.errors import UserError
from core.importing.messages import Message, mention
from core.importing.readers.exports import Export, File
from core.importing.readers.rows import plain
from core.importing.reading import Fate, Reading

SUFFIXES = (".db", ".sqlite", ".sqlite3")
_ANSWERS = re.compile(r"\s*回复\s*@([^:\uff1a]{1,60})[:\uff1a]")
_MENTION = re.compile(r"(?<![A-Za-z0-9])@([\w-]{2,30})(?![\w-]|\.[a-z])")


def read(export: Export, reading: Reading) -> Iterator[Message]:
    for file in export.listing(*SUFFIXES):
        try:
            with closing(_in_memory(file)) as database:
                yield from _messages(database, reading)
        except sqlite3.Error as error:
            raise UserError(
                f"Can't read {file.name} ({error}). Give weibo-crawler's weibodata.db, with "
                "comments: its CSV files lack who wrote them."
            ) from error


def _in_memory(file: File) -> sqlite3.Connection:
    content = bytearray(file.read_bytes())
    content[18:20] = b"\1\1"  # SQLite's manual: an image that names a write-ahead log won't open
    database = sqlite3.connect(":memory:")
    database.deserialize(content)
    database.row_factory = sqlite3.Row
    return database


def _messages(database: sqlite3.Connection, reading: Reading) -> Iterator[Message]:
    """Read the posts, and then the comments, each of which answers a post or another comment."""

    def table(name: str, screen_name: str) -> Iterator[dict[str, str]]:
        # A table, and not a view, which could run for ever.
        query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?"
        if not database.execute(query, [name]).fetchone():
            return
        # Ids grow with time, and the crawler's times are often relative, as in "3分钟前".
        for values in database.execute(f"SELECT * FROM {name} ORDER BY CAST(id AS INTEGER)"):
            row = {column: plain(value) for column, value in dict(values).items()}
            if not row["user_id"]:
                reading.drop(Fate.DELETED)
                continue
            reading.names[row["user_id"]] = row["name"] = row.get(screen_name) or row["user_id"]
            yield row | {"text": _plain(row["text"])}

    for post in table("weibo", "screen_name"):
        text = _marked(post["text"])
        yield Message(f"post {post['id']}", post["user_id"], text, None, post["id"])
    latest: dict[tuple[str, str], str] = {}  # by thread and by name
    for comment in table("comments", "user_screen_name"):
        id, text = comment["id"], comment["text"]
        root = comment["root_id"] if comment["root_id"] not in ("", "0") else id
        parent = f"post {comment['weibo_id']}" if root == id else root
        if answers := _ANSWERS.match(text):  # the only trace of whom a comment in a thread answers
            name = answers[1].strip()
            parent, text = latest.get((root, name), f"a comment by {name}"), text[answers.end() :]
        latest[root, comment["name"]] = id
        yield Message(id, comment["user_id"], _marked(text), parent, comment["weibo_id"])


def _marked(text: str) -> str:
    """Rewrite each @name with `mention`. On Weibo, a name runs to the next space or punctuation."""
    return _MENTION.sub(lambda match: mention(match[1]), text)


def _plain(text: str) -> str:
    """Turn the crawler's HTML into text, with an emoji's name, such as [笑], for its picture."""
    text = re.sub(r"""<img\b[^<>]*?alt=["']?(\[[^\]<>]*\])[^<>]*>""", r"\1", text)
    return html.unescape(re.sub(r"</?[a-z][^<>]*>", "", text))
