"""A Slack export: users.json, and a folder for each channel with a file for each day."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from core.errors import UserError
from core.importing.messages import Message, mention
from core.importing.readers.exports import Export, File
from core.importing.readers.rows import key
from core.importing.reading import Fate, Reading

# Subtypes of message. An ordinary one has none, and a tombstone stands for a deleted one.
_SPEECH = "|(thread|reply)broadcast|memessage|fileshare|filecomment|tombstone"
_EVENTS = r"(channel|group|bot|app|reminder|huddle|pinned|unpinned|file)\w+"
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
        subtype, user, text = (record.get(name) or "" for name in ("subtype", "user", "text"))
        id = f"{channel}/{record['ts']}"
        root = f"{channel}/{record.get('thread_ts') or record['ts']}"
        kind, upload = key(subtype), _UPLOAD.fullmatch(text)
        by_bot = user in bots or kind == "botmessage" or record.get("bot_id")
        if kind == "filecomment":
            user, text = record["comment"]["user"], record["comment"]["comment"]
        elif upload:
            text = upload[1]
        if not (by_bot or reading.is_speech(subtype, _SPEECH, _EVENTS)):
            return None
        if not (user or by_bot or kind == "tombstone"):
            reading.drop(Fate.NO_SPEAKER)
            return None
        parent, room = (None, channel) if root == id else (latest.get(root, root), root)
        if root != id:
            latest[root] = id
        # The comments on a file are a thread too.
        if shared := (record.get("file") or {}).get("id"):
            parent = latest.get(shared, parent) if kind == "filecomment" else parent
            latest[shared] = id
        if user and user not in reading.names and (profile := record.get("user_profile")):
            _learn_names(user, profile, profile.get("name"), reading)  # a guest from elsewhere
        posted = Message(id, user or None, _plain(text, reading), parent, room, float(record["ts"]))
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
