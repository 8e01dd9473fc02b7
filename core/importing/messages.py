"""What every source yields: messages, and optionally names and follows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Message(NamedTuple):
    id: str
    speaker: str | None  # None when it belongs to nobody, like a line spoken in chorus
    text: str
    reply_to: str | None = None
    conversation: str | None = None
    time: float | None = None  # seconds since 1970; without it, row order stands in
    quoted: bool = False  # given only as a query or as context, so it is never a response


@dataclass
class Source:
    """All but `messages` is read after them, so a streaming reader may fill it in late."""

    messages: Iterable[Message]
    names: dict[str, str] = field(default_factory=dict)  # readable ones, by speaker id
    # (follower, followed). Without follows, two speakers who each replied to the other are friends.
    follows: Sequence[tuple[str, str]] | None = None
    aliases: dict[str, str] = field(default_factory=dict)  # from other names in mentions to ids
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    notes: list[str] = field(default_factory=list)
    chat: bool = False  # a message without a link answers the one before it
    fiction: bool = False  # its speakers are not people, and keep their names


def ids_by_name(ids: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """The keys are case-folded. Where one speaker's alias is another's id, the id wins."""
    return {name.casefold(): id for name, id in [*aliases.items(), *zip(ids, ids, strict=True)]}
