"""Where users' files live, and how to write there without losing anything."""

import os
import re
import threading
from pathlib import Path

import platformdirs

from core.errors import UserError

BUNDLED = Path(__file__).resolve().parents[2] / "checkpoints"


def home() -> Path:
    """The workspace: `FRIENDSHOT_HOME`, else the platform's data folder."""
    chosen = os.environ.get("FRIENDSHOT_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("friendshot", False)


def corpus_name(name: str) -> str:
    return plain_name(name, "corpus")


def plain_name(name: str, of: str) -> str:
    """Names become folders and appear in commands, so they must be plain."""
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise UserError(
            f"{name[:80]!r} can't name a {of}. Use up to 64 letters, digits, '-' and '_'."
        )
    return name.lower()  # some file systems ignore case; behave the same on all


def corpus_folder(name: str) -> Path:
    return home() / "corpora" / corpus_name(name)


def runs_folder(corpus: str, system: str) -> Path:
    return home() / "runs" / corpus_name(corpus) / system


def results_folder(corpus: str) -> Path:
    return home() / "results" / corpus_name(corpus)


def write_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write, then rename: a crash or a full disk leaves the old file as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> UserError:
    return UserError(
        f"Can't write {path}: {error.strerror or error}. What was saved before is intact. "
        "Free some space, or set FRIENDSHOT_HOME to a folder you can write to."
    )
