"""DiscordChatExporter's JSON: a file for each channel or thread, or each part of one.

Its CSV is read by `table.py`, which uses the constants here.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from core.importing.messages import Message, mention
from core.importing.readers import times
from core.importing.readers.exports import Export
from core.importing.readers.rows import identifier, key, plain
from core.importing.reading import Fate, Reading

DELETED_ACCOUNT = "456226577798135808"  # the one id that they all share
CSV_COLUMNS = {"author", "content", "attachments"}
# Types of message. The exporter writes Discord's number for one that it has no name for.
_REPLY = "reply|19"
_SPEECH = f"default|0|{_REPLY}"
_EVENTS = r"\d+|call|(recipient|channel|guild|thread|poll)\w+"


def read(export: Export, reading: Reading) -> Iterator[Message]:
    # A thread has the id of the message that it began from, and its file may repeat that
    # message. The copy in the channel comes first, so that it keeps its place there.
    starters = []
    for file in export.listing(".json"):
        channel = str(file.path)
        for place, value in file.items({"channel.id", "messages.item"}):
            if place == "channel.id":
                channel = str(value)
                continue
            for message in reading.each([value], partial(_message, channel, reading)):
                if message.id == channel:
                    starters.append(message)
                else:
                    yield message
    yield from starters


def _message(channel: str, reading: Reading, record: dict[str, Any]) -> Message | None:
    author, reference = record["author"], record.get("reference") or {}
    for user in (author, *(record.get("mentions") or ())):
        reading.add_names(str(user["id"]), user.get("nickname"), user.get("name"))
    # Unless the exporter was told to spell mentions out, they are ids.
    text = re.sub(r"<@!?(\d+)>", lambda match: mention(match[1]), plain(record.get("content")))
    id, parent = (identifier(n, "a message") for n in (record["id"], reference.get("messageId")))
    time = times.seconds(record["timestamp"])
    message = Message(str(id), str(author["id"]), text, parent, channel, time)
    if not reading.is_speech(record["type"], _SPEECH, _EVENTS):
        return None
    # Older exports give the type Default to a reply too, but a reply stays within its channel.
    elsewhere = channel.isdecimal() and str(reference.get("channelId") or channel) != channel
    is_reply = re.fullmatch(_REPLY, key(record["type"]))
    marked = key(reference.get("type")) in ("forward", "1") or record.get("forwardedMessage")
    reasons = {
        Fate.BOT: author.get("isBot"),
        Fate.DELETED: message.speaker == DELETED_ACCOUNT,
        Fate.FORWARD: marked or (elsewhere and not is_reply),
    }
    return reading.screened(message, reasons)
