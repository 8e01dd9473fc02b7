"""Locks that the operating system holds, so that they end with their process, however it ends."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from core import workspace
from core.workspace import privacy


def lock(path: Path, nests: bool = False) -> FileLock:
    """Make a file lock, not yet acquired. With `nests`, it is re-entrant for its thread."""
    return FileLock(path, mode=privacy.FILE_MODE, is_singleton=nests)


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with lock(path).acquire(timeout=0.2):  # time for another such look to end
            return False
    except Timeout:
        return True
    except OSError:  # in a read-only workspace, nothing can be at work
        return False


def corpus_lock(name: str) -> FileLock:
    """The re-entrant lock to hold while a corpus is changed, so that other writers wait."""
    folder = workspace.corpus_folder(name)
    workspace.make_folder(folder.parent)
    return lock(folder.with_name(f".{folder.name}.lock"), nests=True)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Mark a corpus as in use by this process. Any number of processes may do so at once.

    A deletion or a replacement that has begun is waited for, and a later one is refused.
    """
    folder = workspace.corpus_folder(name)
    path = folder.with_name(f".{folder.name}.{os.getpid()}.user")
    with ExitStack() as held:
        with suppress(OSError):  # a read-only workspace
            shown = lock(path, nests=True)
            if folder.parent.exists() and not shown.is_locked:  # a caller may hold it already
                held.callback(_remove, path)
                with corpus_lock(name) if folder.exists() else nullcontext():
                    held.enter_context(shown)
        yield


def users(name: str) -> list[str]:
    """The ids of the processes that are `using` a corpus."""
    folder, processes = workspace.corpus_folder(name), []
    for path in folder.parent.glob(f".{folder.name}.*.user"):
        if is_held(path):
            processes.append(path.suffixes[-2].lstrip("."))
        else:
            _remove(path)  # its process was killed
    return processes


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
