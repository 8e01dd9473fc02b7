"""Telegram Desktop's result.json, of one chat or of a whole account."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from core.importing.messages import Message, mention
from core.importing.readers import times
from core.importing.readers.exports import Export
from core.importing.readers.rows import key, plain
from core.importing.reading import Fate, Reading

_CHATS = ("", "chats.list.item.", "left_chats.list.item.")
_PLACES = {chat + field for chat in _CHATS for field in ("id", "type", "messages.item")}
# A message missing from the export that is answered this many times is taken to open a topic.
_ANSWERS_TO_A_TOPIC = 3


def read(export: Export, reading: Reading) -> Iterator[Message]:
    for file in export.listing(".json"):
        chat = _Chat(str(file.path), reading)
        for place, value in file.items(_PLACES):
            if place.endswith("item"):
                yield from reading.each([value], chat.message)
            elif place.endswith("id"):
                chat.id = plain(value)
            else:
                chat.with_bot = key(value) == "botchat"


class _Chat:
    """Reads one chat's messages in turn. In a forum, each topic is a conversation."""

    def __init__(self, id: str, reading: Reading) -> None:
        self.id, self.with_bot, self._reading = id, False, reading
        self._topics: dict[str, str | None] = {}  # by message; a topic is named by its opening
        self._absent = Counter[str]()

    def message(self, record: dict[str, Any]) -> Message | None:
        id, reading = f"{self.id}/{plain(record['id'])}", self._reading
        if not reading.is_speech(record["type"], "message", events="service"):
            self._topics[id] = id if key(record.get("action")) == "topiccreated" else None
            return None
        parent, topic = self._place(record)
        self._topics[id] = topic
        speaker, time = str(record["from_id"]), record.get("date_unixtime") or record.get("date")
        text = self._text(record.get("text") or "")
        message = Message(id, speaker, text, parent, topic or self.id, times.seconds(time))
        reasons = {
            Fate.FORWARD: "forwarded_from" in record,  # it is null if their account is gone
            Fate.BOT: "via_bot" in record or self.with_bot,
            Fate.CHANNEL: speaker.startswith(("channel", "chat")),
            Fate.DELETED: not record.get("from"),
        }
        if not any(reasons.values()):
            reading.names[speaker] = record["from"]
        return reading.screened(message, reasons)

    def _place(self, record: dict[str, Any]) -> tuple[str | None, str | None]:
        """Return the ids of a message's parent and forum topic, either of which may be None.

        A reply to the message that opened a topic is only a post in that topic, and has no parent.
        """
        if not (number := plain(record.get("reply_to_message_id"))):
            return None, None
        # Ids count within a chat, so a link into another one must not resolve in this.
        parent = f"{record.get('reply_to_peer_id', self.id)}/{number}"
        if parent not in self._topics and "reply_to_peer_id" not in record:
            self._absent[parent] += 1
            if self._absent[parent] >= _ANSWERS_TO_A_TOPIC:
                self._topics[parent] = parent
        topic = self._topics.get(parent)
        return (None if topic == parent else parent), topic

    def _text(self, text: str | list[Any]) -> str:
        def part(piece: Any) -> str:
            if isinstance(piece, str):
                return piece
            if key(piece["type"]) == "mention":
                return mention(piece["text"].removeprefix("@"))
            if key(piece["type"]) == "mentionname":
                self._reading.names.setdefault(id := f"user{piece['user_id']}", piece["text"])
                return mention(id)
            return str(piece["text"])

        return "".join(map(part, [text] if isinstance(text, str) else text))
