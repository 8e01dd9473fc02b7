"""What every source yields: messages, and optionally names and follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Message(NamedTuple):
    id: str
    speaker: str | None  # None when it belongs to nobody, like a line spoken in chorus
    text: str
    reply_to: str | None = None
    conversation: str | None = None
    time: float | None = None  # seconds since 1970; without it, row order stands in


@dataclass(frozen=True)
class Source:
    messages: Iterable[Message]
    # Readable names by speaker id. Read after `messages`, so a streaming reader may fill it late.
    names: dict[str, str] = field(default_factory=dict)
    # (follower, followed). Without follows, two speakers who each replied to the other are friends.
    follows: Sequence[tuple[str, str]] | None = None
