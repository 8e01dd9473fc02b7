"""Writes exports where the user says, overwriting only earlier exports of the same kind."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from core import workspace
from core.errors import UserError

_HEAD = 4096  # bytes by which an earlier export is known


class Output(NamedTuple):
    """One file of an export."""

    path: Path
    content: bytes
    beginning: str  # a regular expression for how any export of this kind begins

    def is_earlier_export(self) -> bool:
        """Whether the file now at `path` starts as `beginning` says, and so may be overwritten."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as existing:
            head = existing.read(_HEAD).decode("utf-8-sig", errors="replace")
        return bool(re.match(self.beginning, head))


def write(kind: str, files: Sequence[Output], mode: int = 0o666) -> None:
    """Write all of the files or, if one is refused or fails, none.

    `kind` names the export in errors, as in "a corpus". `mode` is the permissions of new files.
    """
    for file in files:
        _require_free(kind, file)
    paths = [Path(os.path.realpath(file.path)) for file in files]
    try:
        for file, path in zip(files, paths, strict=True):
            workspace.write_file(_beside(path, "new"), file.content, mode)
        with ExitStack() as undo:
            for path in paths:
                if path.exists():
                    shutil.copymode(path, _beside(path, "new"))
                    workspace.rename(path, _beside(path, "old"))
                    undo.callback(workspace.rename, _beside(path, "old"), path)
                workspace.rename(_beside(path, "new"), path)
                undo.callback(path.unlink)
            undo.pop_all()
        for path in paths:
            _beside(path, "old").unlink(missing_ok=True)
    except OSError as error:
        raise workspace.cannot_write(path, error) from error
    finally:
        for draft in filter(os.path.exists, (_beside(path, "new") for path in paths)):
            draft.unlink()


def _beside(path: Path, role: str) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.{role}")


def remove(files: Sequence[Output]) -> None:
    """Delete those of the files that are earlier exports. A symlink is the user's, and stays."""
    for file in files:
        if not file.path.is_symlink() and file.is_earlier_export():
            file.path.unlink()


def _require_free(kind: str, file: Output) -> None:
    path, is_ours = file.path, workspace.holds(file.path)
    if is_ours and not workspace.holds(path, ("results",)):  # where tables go by default
        raise UserError(f"{path} is among the workspace's own files. Export to another place.")
    if not path.exists() or file.is_earlier_export():
        return
    # An empty file has nothing to lose, and is what `mktemp` makes.
    if path.is_file() and not (path.stat().st_size or is_ours):
        return
    raise UserError(
        f"{path} exists, and is not an earlier export of {kind}. Export to another place, or "
        "remove it first."
    )
