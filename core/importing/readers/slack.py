"""A Slack export: users.json, and a folder for each channel with a file for each day."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from core.errors import UserError
from core.importing.messages import Message, mention
from core.importing.readers.exports import Export, File
from core.importing.reading import Fate, Reading

_SPOKEN = (None, "thread_broadcast", "reply_broadcast", "me_message", "file_share", "file_comment")
# Until 2018, Slack wrote a sentence of its own for an upload, with any comment after it.
_UPLOAD = re.compile(
    r"<@[^<>]+> (?:uploaded|shared) a file: <[^<>]*>(?: and commented:)?(.*)", re.DOTALL
)


def is_day(file: File) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d\.json", file.name.lower()))


def read(export: Export, reading: Reading) -> Iterator[Message]:
    """Read the users, and then each channel day by day. A thread is a conversation of its own."""
    if not (days := list(filter(is_day, export.files))):
        raise UserError(f"{export.name} has no channel folders. Give the ZIP file that Slack made.")
    bots = {"USLACKBOT"}
    for file in export.listing(".json"):
        for user in file.records() if file.path.stem in ("users", "org_users") else ():
            _learn_names(user["id"], user.get("profile") or {}, user.get("name"), reading)
            if user.get("is_bot"):
                bots.add(user["id"])
    latest: dict[str, str] = {}  # by thread; `thread_ts` names only its first message

    def message(channel: str, record: dict[str, Any]) -> Message | None:
        kind, user, text = record.get("subtype"), record.get("user"), record.get("text") or ""
        id = f"{channel}/{record['ts']}"
        root = f"{channel}/{record.get('thread_ts') or record['ts']}"
        by_bot = user in bots or kind == "bot_message" or record.get("bot_id")
        upload = _UPLOAD.fullmatch(text)
        if kind == "file_comment":
            user, text = record["comment"]["user"], record["comment"]["comment"]
        elif upload:
            text = upload[1]
        if not (by_bot or kind == "tombstone" or (kind in _SPOKEN and user)):
            reading.drop(Fate.EVENT)
            return None
        parent, room = (None, channel) if root == id else (latest.get(root, root), root)
        if root != id:
            latest[root] = id
        # The comments on a file are a thread too.
        if shared := (record.get("file") or {}).get("id"):
            parent = latest.get(shared, parent) if kind == "file_comment" else parent
            latest[shared] = id
        if user and user not in reading.names and (profile := record.get("user_profile")):
            _learn_names(user, profile, profile.get("name"), reading)  # a guest from elsewhere
        posted = Message(id, user, _plain(text, reading), parent, room, float(record["ts"]))
        reasons = {Fate.DELETED: kind == "tombstone", Fate.BOT: by_bot}
        return reading.screened(posted, reasons | {Fate.MEDIA: upload and not text.strip()})

    for day in days:
        records = sorted(day.records(), key=lambda record: float(record.get("ts") or 0))
        yield from reading.each(records, partial(message, day.path.parent.name))


def _learn_names(id: str, profile: dict[str, Any], login: str | None, reading: Reading) -> None:
    reading.add_names(id, profile.get("display_name"), profile.get("real_name"), login)


def _plain(text: str, reading: Reading) -> str:
    """Turn Slack's markup for mentions, channels and links, such as <@U1|ann>, into text."""

    def unwrapped(match: re.Match[str]) -> str:
        sign, target, label = match.groups()
        if sign == "@":
            if label:
                reading.names.setdefault(target, label)
            return mention(target)
        return {"#": "#", "!": "@"}.get(sign, "") + (label or target).removeprefix("@")

    return html.unescape(re.sub(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>", unwrapped, text))
