"""Writes files where the user says, and never over anything but an earlier export of their kind."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from core import workspace
from core.errors import UserError

_HEAD = 4096  # bytes by which an earlier export is known


class File(NamedTuple):
    path: Path
    content: bytes
    beginning: str  # a regular expression for how any export of this kind begins


def write(kind: str, files: Sequence[File], mode: int = 0o666) -> None:
    """Writes none of the files if one is refused. `mode` is for those that are new."""
    for file in files:
        _require_free(kind, file)
    for file in files:
        workspace.write_file(Path(os.path.realpath(file.path)), file.content, mode)


def _require_free(kind: str, file: File) -> None:
    path, is_ours = file.path, workspace.holds(file.path)
    if is_ours and not workspace.holds(path, ("results",)):  # where tables go by default
        raise UserError(f"{path} is among the workspace's own files. Export to another place.")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as found:
            head = found.read(_HEAD).decode("utf-8-sig", errors="replace")
        # An empty file has nothing to lose, and is what `mktemp` makes.
        if re.match(file.beginning, head) or not (head or is_ours):
            return
    raise UserError(
        f"{path} exists, and is not an earlier export of {kind}. Export to another place, or "
        "remove it first."
    )
