"""What a user can tell the readers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Options:
    columns: Mapping[str, str] = field(default_factory=dict)  # from a role to a column's name
    dates: Literal["day-first", "month-first"] | None = None
    encoding: str | None = None
    undirected: bool = False  # each line of the follows is a friendship
