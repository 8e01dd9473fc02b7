"""DiscordChatExporter's JSON: a file for each channel, or each part of one."""

from collections.abc import Iterator
from pathlib import Path

from core.importing.messages import Message, Source
from core.importing.readers import files, times
from core.importing.readers.options import Options

_DELETED = "456226577798135808"  # the one id that all deleted accounts share


def read(path: Path, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        for file in files.listing(path, ".json"):
            channel = file.stem
            for place, said in files.items(file, {"channel.id", "messages.item"}):
                if place == "channel.id":
                    channel = str(said)
                    continue
                author, reference = said["author"], said.get("reference") or {}
                for user in (author, *(said.get("mentions") or ())):
                    names = list(filter(None, (user.get("nickname"), user.get("name"))))
                    source.aliases |= dict.fromkeys(names, str(user["id"]))
                    source.names |= {str(user["id"]): name for name in names[:1]}
                if said["type"] not in ("Default", "Reply"):
                    source.dropped["are system events"] += 1
                elif author.get("isBot"):
                    source.dropped["are by a bot"] += 1
                elif str(author["id"]) == _DELETED:
                    source.dropped["are by a deleted account"] += 1
                elif said["type"] == "Default" and reference:
                    source.dropped["are forwarded"] += 1
                else:
                    parent = reference.get("messageId") and str(reference["messageId"])
                    time, text = times.seconds(said["timestamp"]), said.get("content") or ""
                    yield Message(str(said["id"]), str(author["id"]), text, parent, channel, time)

    source = Source(messages(), chat=True)
    return source
