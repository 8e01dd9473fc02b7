"""A Slack export: users.json, and a folder for each channel with a file for each day."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from core.errors import UserError
from core.importing.messages import BOT, DELETED, EVENT, MEDIA, Message, Source, mention
from core.importing.readers import files
from core.importing.readers.exports import Export, File
from core.importing.readers.options import Options

_SPOKEN = (None, "thread_broadcast", "reply_broadcast", "me_message", "file_share", "file_comment")
# Until 2018, Slack wrote a sentence of its own for an upload, with any comment after it.
_UPLOAD = re.compile(
    r"<@[^<>]+> (?:uploaded|shared) a file: <[^<>]*>(?: and commented:)?(.*)", re.DOTALL
)


def is_day(file: File) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d\.json", file.name.lower()))


def read(export: Export, options: Options) -> Source:
    if not (days := list(filter(is_day, export.files))):
        raise UserError(f"{export.name} has no channel folders. Give the ZIP file that Slack made.")
    source, bots = Source((), chat=True), {"USLACKBOT"}
    for file in export.listing(".json"):
        for user in files.records(file) if file.path.stem in ("users", "org_users") else ():
            _learn_names(user["id"], user.get("profile") or {}, user.get("name"), source)
            if user.get("is_bot"):
                bots.add(user["id"])
    latest: dict[str, str] = {}  # by thread; `thread_ts` names only its first message

    def message(channel: str, said: dict[str, Any]) -> Message | None:
        kind, id, text = said.get("subtype"), f"{channel}/{said['ts']}", said.get("text") or ""
        user, root = said.get("user"), f"{channel}/{said.get('thread_ts') or said['ts']}"
        by_bot = user in bots or kind == "bot_message" or said.get("bot_id")
        upload = _UPLOAD.fullmatch(text)
        if kind == "file_comment":
            user, text = said["comment"]["user"], said["comment"]["comment"]
        elif upload:
            text = upload[1]
        if not (by_bot or kind == "tombstone" or (kind in _SPOKEN and user)):
            source.dropped[EVENT] += 1
            return None
        parent, room = (None, channel) if root == id else (latest.get(root, root), root)
        if root != id:
            latest[root] = id
        if shared := (said.get("file") or {}).get("id"):  # the comments on a file are a thread too
            parent = latest.get(shared, parent) if kind == "file_comment" else parent
            latest[shared] = id
        if user and user not in source.names and (profile := said.get("user_profile")):
            _learn_names(user, profile, profile.get("name"), source)  # a guest from elsewhere
        found = Message(id, user, _plain(text, source), parent, room, float(said["ts"]))
        if by_bot or kind == "tombstone":
            return source.gap(DELETED if kind == "tombstone" else BOT, found)
        return source.gap(MEDIA, found) if upload and not text.strip() else found

    def messages() -> Iterator[Message]:
        for day in days:
            said = sorted(files.records(day), key=lambda said: float(said.get("ts") or 0))
            yield from source.each(said, partial(message, day.path.parent.name))

    source.messages = messages()
    return source


def _learn_names(id: str, profile: dict[str, Any], login: str | None, source: Source) -> None:
    names = list(filter(None, [profile.get("display_name"), profile.get("real_name"), login]))
    source.names[id] = next(iter(names), id)
    source.aliases |= dict.fromkeys(names, id)


def _plain(text: str, source: Source) -> str:
    def unwrapped(found: re.Match[str]) -> str:
        sign, target, label = found.groups()
        if sign == "@":
            if label:
                source.names.setdefault(target, label)
            return mention(target)
        return {"#": "#", "!": "@"}.get(sign, "") + (label or target).removeprefix("@")

    return html.unescape(re.sub(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>", unwrapped, text))
