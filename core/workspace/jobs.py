"""Runs `reproduce` in the background, one job for a corpus, so that it outlives the app.

The app and the job's process talk through files in the job's folder. `job.json` says what to do,
`began` that the process holds `running.lock`, `stop` that it should end, and `exit` how it did.
"""

import _thread
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from core import workspace
from core.errors import UserError
from core.workspace import locks, privacy

# An installed wheel has `core` inside `friendshot`, and a checkout need not be installed at all.
_JOB_MODULE = __name__.removesuffix("workspace.jobs") + "cli.job"
_IMPORTED_FROM = Path(__file__).resolve().parents[__name__.count(".")]
_STARTING = 20  # seconds in which a new process must have taken its lock
_ENDINGS = {"0": "finished", "130": "stopped"}


@dataclass(frozen=True)
class Job:
    """What a corpus's latest job was asked to do, and how far it is."""

    systems: list[str]
    preset: str
    state: str  # running, stopping, stopped, finished or failed
    doing: str  # the last line of its output


def start(corpus: str, systems: Sequence[str], preset: str) -> None:
    """Start `reproduce` in the background. It goes on from where an earlier job stopped."""
    folder = workspace.jobs_folder(corpus)
    with locks.corpus_lock(corpus):  # so that it is not replaced or deleted as the job starts
        if is_running(corpus):
            raise UserError(f"{corpus} is already being trained on. Stop that first.")
        workspace.make_folder(folder)
        for name in ("stop", "exit", "began"):
            (folder / name).unlink(missing_ok=True)
        workspace.write_record(folder / "job.json", "job", {"systems": systems, "preset": preset})
        paths = [str(_IMPORTED_FROM), *filter(None, [os.environ.get("PYTHONPATH")])]
        settings = {
            "PYTHONPATH": os.pathsep.join(paths),
            "FRIENDSHOT_HOME": str(workspace.home().resolve()),
            "PYTHONUTF8": "1",
            "TQDM_BAR_FORMAT": "{desc}: {n} of {total} done",  # a page shows it, as a line of text
        }
        (folder / "output.log").touch(privacy.FILE_MODE)
        with (folder / "output.log").open("wb") as log:
            subprocess.Popen(
                [sys.executable, "-m", _JOB_MODULE, corpus],
                cwd=folder,
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                # With DETACHED_PROCESS, a venv's launcher would open a console of its own, and
                # closing that would end the job.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )


def stop(corpus: str) -> None:
    (workspace.jobs_folder(corpus) / "stop").touch(privacy.FILE_MODE)


def is_running(corpus: str) -> bool:
    job = status(corpus)
    return job is not None and job.state in ("running", "stopping")


def require_idle(corpus: str) -> None:
    """Raise UserError while a job, a training run or another command is at work on the corpus."""
    runs = workspace.home() / "runs" / workspace.corpus_name(corpus)
    if is_running(corpus):
        raise UserError(f"A job is training on {corpus}. Wait for it, or stop it on the Data page.")
    for lock in runs.glob("*/.lock"):
        if locks.is_held(lock):
            raise UserError(f"{lock.parent.name} is training on {corpus}. Wait for it, or stop it.")
    if users := locks.users(corpus):
        raise UserError(
            f"A command is running on {corpus} (process {users[0]}). Wait for it, or stop it."
        )


def status(corpus: str) -> Job | None:
    folder = workspace.jobs_folder(corpus)
    try:
        asked = workspace.read_record(folder / "job.json", "job")
        with (folder / "output.log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
            lines = log.read().decode(errors="replace").strip().splitlines()
    except (OSError, ValueError, KeyError):
        return None
    is_alive = _is_alive(folder)  # asked first, as a job that ends meanwhile leaves its exit code
    if (folder / "exit").exists():
        state = _ENDINGS.get((folder / "exit").read_text(), "failed")
    elif is_alive:
        state = "stopping" if (folder / "stop").exists() else "running"
    else:
        state = "stopped"  # it was killed, or the machine went down
    return Job(asked["systems"], asked["preset"], state, lines[-1] if lines else "Starting")


def _is_alive(folder: Path) -> bool:
    if not (folder / "began").exists():
        return time.time() - (folder / "job.json").stat().st_mtime < _STARTING
    return locks.is_held(folder / "running.lock")


def run(corpus: str, work: Callable[[list[str], str], int]) -> None:
    """Run the job in this process: hold its lock, watch for `stop`, and record its exit code.

    `work` takes the systems and the preset, and returns the exit code.
    """
    folder = workspace.jobs_folder(corpus)

    def watch() -> None:
        while not (folder / "stop").exists():
            time.sleep(0.2)
        _thread.interrupt_main()  # as Ctrl-C does, on every platform

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
    asked, code = workspace.read_record(folder / "job.json", "job"), 1
    with locks.lock(folder / "running.lock"):
        (folder / "began").touch(privacy.FILE_MODE)
        try:
            threading.Thread(target=watch, daemon=True).start()
            code = work(asked["systems"], asked["preset"])
        except KeyboardInterrupt:
            code = 130
        finally:
            workspace.write_file(folder / "exit", str(code).encode())
