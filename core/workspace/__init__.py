"""The workspace, the folder of a user's corpora, runs and results: its paths and atomic writes."""

import json
import os
import re
import shutil
import threading
import time
import unicodedata
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from core.errors import UserError
from core.workspace import migrations, privacy

BUNDLED = Path(__file__).resolve().parents[2] / "checkpoints"
# Windows renames nothing that another process has open, and a reader soon lets go.
RENAME_SECONDS = 5 if os.name == "nt" else 0
_protect_once = cache(privacy.protect)


def home() -> Path:
    """The workspace: `FRIENDSHOT_HOME`, else the platform's data folder."""
    chosen = os.environ.get("FRIENDSHOT_HOME")
    path = Path(chosen).expanduser() if chosen else platformdirs.user_data_path("friendshot", False)
    _protect_once(path)
    return path


def holds(path: Path, entries: tuple[str, ...] = privacy.ENTRIES) -> bool:
    """Whether a path, with links resolved and case ignored, is within the workspace's `entries`."""
    # Case is folded, as some file systems ignore it.
    real, *own = (
        Path(os.path.realpath(each).casefold()) for each in (path, *(home() / e for e in entries))
    )
    return any(map(real.is_relative_to, own))


def corpus_name(name: str) -> str:
    return plain_name(name, "corpus")


def plain_name(name: str, of: str) -> str:
    """Check that a name is safe as a folder and in commands, and return it in lower case.

    `of` says what it names, such as "corpus", for the error message.
    """
    # A mark belongs to its letter: "İ" in lower case is two characters, and Hindi needs them.
    letters = name[:1] + "".join(c for c in name[1:] if unicodedata.category(c)[0] != "M")
    if not re.fullmatch(r"\w[\w-]{0,63}", letters) or len(name) > 2 * 64:
        raise UserError(
            f"{name[:80]!r} can't name a {of}. Use up to 64 letters, digits, '-' and '_'."
        )
    return name.lower()  # some file systems ignore case; behave the same on all


def corpus_folder(name: str) -> Path:
    return home() / "corpora" / corpus_name(name)


def runs_folder(corpus: str, system: str) -> Path:
    return home() / "runs" / corpus_name(corpus) / system


def run_names(corpus: str) -> list[str]:
    """The corpus's runs, each as SYSTEM/NUMBER."""
    folders = (home() / "runs" / corpus_name(corpus)).glob("*/[!.]*")
    return sorted(f"{run.parent.name}/{run.name}" for run in folders if run.is_dir())


def jobs_folder(corpus: str) -> Path:
    return home() / "jobs" / corpus_name(corpus)


def results_folder(corpus: str) -> Path:
    return home() / "results" / corpus_name(corpus)


def make_folder(folder: Path) -> None:
    """Make a folder of the workspace, and any that are missing above it, for the owner alone."""
    try:
        home().mkdir(privacy.FOLDER_MODE, parents=True, exist_ok=True)
        for each in reversed((folder, *folder.parents)):
            if not each.is_dir():
                each.mkdir(privacy.FOLDER_MODE, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from error


def write_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file atomically, so that a crash or a full disk leaves the old one as it was.

    A file of the workspace is its owner's alone. Any other keeps the mode of the file that it
    replaces, and a new one gets `mode`, less the umask.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.draft")
    try:
        if is_ours := holds(path):
            make_folder(path.parent)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(privacy.FILE_MODE if is_ours else mode)
        with draft.open("wb") as file:
            if path.exists() and not is_ours:
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        rename(draft, path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_record(path: Path, kind: str, record: migrations.Record) -> None:
    """Store a record as JSON, with the current version of its `kind` of format."""
    write_file(path, (json.dumps(migrations.stamped(kind, record), indent=1) + "\n").encode())


def read_record(path: Path, kind: str) -> migrations.Record:
    """Read a JSON record of this `kind`, and migrate it to the current format."""
    return migrations.upgraded(kind, json.loads(path.read_bytes()), path)


def rename(old: Path, new: Path) -> None:
    """Rename as `os.replace` does, but on Windows retry while another process has the file open."""
    deadline = time.monotonic() + RENAME_SECONDS
    while True:
        try:
            old.replace(new)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)


def cannot_write(path: Path, error: OSError) -> UserError:
    """The error for a write that failed, with its cause and its remedy."""
    remedy = "set FRIENDSHOT_HOME to" if holds(path) else "choose"
    return UserError(
        f"Can't write {path}: {error.strerror or error}. What was saved before is intact. "
        f"Free some space, or {remedy} a folder you can write to."
    )
