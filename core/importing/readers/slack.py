"""A Slack export: users.json, and a folder for each channel with a file for each day."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from core.errors import UserError
from core.importing.messages import Message, Source
from core.importing.readers import files
from core.importing.readers.options import Options

_SPOKEN = (None, "thread_broadcast", "reply_broadcast", "file_share", "me_message")


def find(path: Path) -> list[Path]:
    """The days' files, by channel and then by date."""
    return [f for f in files.listing(path, ".json") if re.fullmatch(r"\d{4}-\d\d-\d\d", f.stem)]


def read(path: Path, options: Options) -> Source:
    if not (days := find(path)):
        raise UserError(f"{path.name} has no channel folders. Give the ZIP file that Slack made.")
    source, bots = Source((), chat=True), {"USLACKBOT"}
    for file in files.listing(path, ".json"):
        for user in files.records(file) if file.stem in ("users", "org_users") else ():
            profile = user.get("profile") or {}
            names = [profile.get("display_name"), profile.get("real_name"), user.get("name")]
            source.names[user["id"]] = next(filter(None, names), user["id"])
            source.aliases |= dict.fromkeys(filter(None, names), user["id"])
            if user.get("is_bot"):
                bots.add(user["id"])

    def messages() -> Iterator[Message]:
        latest: dict[str, str] = {}  # by thread; `thread_ts` names only its first message
        for day in days:
            channel = day.parent.name
            for said in sorted(files.records(day), key=lambda said: float(said.get("ts", 0))):
                if (
                    said.get("user") in bots
                    or said.get("subtype") == "bot_message"
                    or said.get("bot_id")
                ):
                    source.dropped["are by a bot"] += 1
                elif said.get("subtype") not in _SPOKEN or not said.get("user"):
                    source.dropped["are system events"] += 1
                else:
                    id, root = (
                        f"{channel}/{ts}"
                        for ts in (said["ts"], said.get("thread_ts") or said["ts"])
                    )
                    text = _plain(said.get("text") or "", source.names)
                    parent, room = (None, channel) if root == id else (latest.get(root, root), root)
                    if root != id and text.strip():
                        latest[root] = id
                    yield Message(id, said["user"], text, parent, room, float(said["ts"]))

    source.messages = messages()
    return source


def _plain(text: str, names: dict[str, str]) -> str:
    def unwrapped(found: re.Match[str]) -> str:
        sign, target, label = found.groups()
        if sign == "@":
            return f"@{names.get(target, label or target)}"
        return {"#": "#", "!": "@"}.get(sign, "") + (label or target).removeprefix("@")

    return html.unescape(re.sub(r"<([@#!]?)([^<>|]*)(?:\|([^<>]*))?>", unwrapped, text))
