"""Telegram Desktop's result.json, of one chat or of a whole account."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from core.importing.messages import Message, Source
from core.importing.readers import files, times
from core.importing.readers.options import Options

_CHATS = ("", "chats.list.item.", "left_chats.list.item.")
_PLACES = {chat + field for chat in _CHATS for field in ("id", "type", "messages.item")}


def read(path: Path, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in files.listing(path, ".json"):
            chat = {"id": file.stem, "type": ""}
            for place, said in files.items(file, _PLACES):
                if not place.endswith("item"):
                    chat[place.rpartition(".")[2]] = str(said)
                elif reason := _unusable(said, chat["type"]):
                    source.dropped[reason] += 1
                else:
                    speaker, parent = str(said["from_id"]), said.get("reply_to_message_id")
                    source.names[speaker] = said["from"]
                    # Ids count within a chat, so a link into another one must not resolve in this.
                    where = said.get("reply_to_peer_id", chat["id"])
                    time = times.seconds(said.get("date_unixtime") or said.get("date"))
                    links = f"{where}/{parent}" if parent else None, chat["id"]
                    yield Message(
                        f"{chat['id']}/{said['id']}", speaker, _text(said["text"]), *links, time
                    )

    source = Source(messages(), chat=True)
    return source


def _unusable(said: dict[str, Any], kind: str) -> str:
    reasons = {
        "are system events": said["type"] != "message",
        "are forwarded": "forwarded_from" in said,  # it is null if their account is gone
        "are by a bot": "via_bot" in said or kind == "bot_chat",
        "are by a channel": str(said.get("from_id")).startswith(("channel", "chat")),
        "are by a deleted account": not said.get("from"),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _text(text: str | list[Any]) -> str:
    def part(piece: Any) -> str:
        if isinstance(piece, str):
            return piece
        return "@" * (piece["type"] == "mention_name") + str(piece["text"])

    return "".join(map(part, [text] if isinstance(text, str) else text))
