"""DiscordChatExporter's JSON: a file for each channel or thread, or each part of one.

Its CSV is read as a table, with the help of the constants here.
"""

import re
from collections.abc import Iterator
from typing import Any

from core.importing.messages import BOT, DELETED, EVENT, FORWARD, Message, Source, mention
from core.importing.readers import files, times
from core.importing.readers.exports import Export, File
from core.importing.readers.options import Options
from core.importing.readers.rows import identifier, plain

DELETED_ACCOUNT = "456226577798135808"  # the one id that they all share
CSV_COLUMNS = {"author", "content", "attachments"}
# The CSV has no column for a message's type, and the exporter writes these in place of events.
NOTICE = re.compile(
    r"(Pinned a message|Joined the server|Left the group|Started a thread|A poll has closed"
    r"|(Added|Removed) (a recipient|.+ (to|from) the group)|Changed the channel (name|icon)"
    r"|Started a call that lasted [\d,.]+ minutes)\.|Changed the channel name: .+"
)


def read(export: Export, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        # A thread has the id of the message that it began from, and its file may repeat that
        # message. The copy in the channel comes first, so that it keeps its place there.
        starters = []
        for file in export.listing(".json"):
            for message in _channel(file, source):
                if message.id == message.conversation:
                    starters.append(message)
                else:
                    yield message
        yield from starters

    source = Source(messages(), chat=True)
    return source


def _channel(file: File, source: Source) -> Iterator[Message]:
    channel = str(file.path)
    for place, value in files.items(file, {"channel.id", "messages.item"}):
        if place == "channel.id":
            channel = str(value)
        else:
            yield from source.each([value], lambda said: _message(said, channel, source))  # noqa: B023


def _message(said: dict[str, Any], channel: str, source: Source) -> Message | None:
    author, reference, text = (
        said["author"],
        said.get("reference") or {},
        plain(said.get("content")),
    )
    for user in (author, *(said.get("mentions") or ())):
        who, names = str(user["id"]), list(filter(None, (user.get("nickname"), user.get("name"))))
        source.aliases |= dict.fromkeys(names, who)
        source.names[who] = next(iter(names), who)
    # Unless the exporter was told to spell mentions out, they are ids.
    text = re.sub(r"<@!?(\d+)>", lambda found: mention(found[1]), text)
    id, parent = (identifier(n, "a message") for n in (said["id"], reference.get("messageId")))
    time = times.seconds(said["timestamp"])
    message = Message(str(id), str(author["id"]), text, parent, channel, time)
    if said["type"].strip().lower() not in ("default", "reply"):
        source.dropped[EVENT] += 1
        return None
    if author.get("isBot"):
        return source.gap(BOT, message)
    if message.speaker == DELETED_ACCOUNT:
        return source.gap(DELETED, message)
    # Older exports give the type Default to a reply too, but a reply stays within its channel.
    elsewhere = channel.isdecimal() and str(reference.get("channelId") or channel) != channel
    marked = reference.get("type") in ("Forward", 1) or said.get("forwardedMessage")
    if marked or (elsewhere and said["type"] != "Reply"):
        return source.gap(FORWARD, message)
    return message
