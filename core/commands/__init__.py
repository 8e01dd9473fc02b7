"""What each command does with its arguments."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    text: str  # for people
    data: dict[str, Any]  # for --json
