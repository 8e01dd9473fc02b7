"""The version of every stored format, and how an older record becomes a current one.

Readers pass what they have parsed through `upgraded`, so no other module knows of old formats.
"""

from collections.abc import Callable
from typing import Any

from core.errors import UserError

Record = dict[str, Any]

FORMATS = {
    "card": 2,
    "run": 2,
    "result": 2,
    "corpus": 1,
    "members": 1,
    "identities": 1,
    "pin": 1,
    "job": 1,
    "collection": 1,
    "study": 1,
}
# From a kind of record and its version to the function that gives the next version.
_MIGRATIONS: dict[tuple[str, int], Callable[[Record], Record]] = {}


def stamped(kind: str, record: Record) -> Record:
    """The record as it is stored: with the current version of its format."""
    return {"format": FORMATS[kind], **record}


def upgraded(kind: str, stored: Record, source: object) -> Record:
    """A stored record in the current format, without its version. `source` names it in errors."""
    record = dict(stored)
    version = record.pop("format")
    require_known(kind, version, source)
    for old in range(version, FORMATS[kind]):
        record = _MIGRATIONS.get((kind, old), dict)(record)
    return record


def require_known(
    kind: str, version: int, source: object, error: type[UserError] = UserError
) -> None:
    if version > FORMATS[kind]:
        raise error(f"{source} was made by a newer Friendshot. Upgrade it.")
