"""The Chit-Chat Challenge corpus (BYU PCCL, MIT licence), from its makers' package."""

import json
from collections.abc import Iterator
from datetime import datetime
from importlib.resources import files

from core.importing.messages import Message, Source


def read() -> Source:
    return Source(_messages())


def _messages() -> Iterator[Message]:
    # Not through the package's loader, which decodes with the locale's encoding.
    conversations = json.loads((files("chitchat_dataset") / "dataset.json").read_bytes())
    for conversation, record in conversations.items():
        previous = None
        # A turn is the run of lines that one person sent before the other answered.
        for number, turn in enumerate(record["messages"]):
            text = " ".join(word for line in turn for word in line["text"].split())
            if text:
                id = f"{conversation}/{number}"
                time = datetime.fromisoformat(turn[0]["timestamp"]).timestamp()
                yield Message(id, turn[0]["sender"], text, previous, conversation, time)
                previous = id
