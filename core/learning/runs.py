"""A run's folder in the workspace: its settings, its log, and the state that `--resume` needs.

Runs are numbered, so that a new one never touches an earlier one's checkpoint.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from core import workspace
from core.errors import UserError
from core.learning.config import Config

FORMAT = 2  # 1 lacks the later settings, whose defaults stand in
LOG = "metrics.jsonl"
_SETTINGS, _STATE = "run.json", "resume.safetensors"


@dataclass
class Progress:
    """All of a run's state that is not a tensor."""

    start: str | None = None  # as on the card
    step: int = 0
    seconds: float = 0.0  # spent in steps, not in validating or saving
    best: float | None = None  # the lowest validation loss so far
    unlogged: list[float] = field(default_factory=list)  # training losses since the last log line
    log: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    progress: Progress
    tokenizer: str
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]


@dataclass(frozen=True)
class Run:
    folder: Path
    fingerprint: str
    changes: dict[str, Any]  # the settings that the user gave
    config: Config

    @classmethod
    def open(cls, folder: Path) -> "Run":
        try:
            saved = json.loads((folder / _SETTINGS).read_bytes())
            if saved["format"] > FORMAT:
                raise UserError(f"{folder} was made by a newer Friendshot. Upgrade it.")
            return cls(folder, saved["fingerprint"], saved["changes"], Config(**saved["config"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise _damaged(folder / _SETTINGS) from error

    def write_settings(self) -> None:
        settings = {"format": FORMAT, **asdict(self)}
        del settings["folder"]
        workspace.write_file(self.folder / _SETTINGS, json.dumps(settings, indent=2).encode())

    def write_log(self, progress: Progress) -> None:
        lines = "".join(json.dumps(line) + "\n" for line in progress.log)
        workspace.write_file(self.folder / LOG, lines.encode())

    def write_state(self, state: State) -> None:
        tensors = {f"weights.{name}": t for name, t in state.weights.items()}
        tensors |= {f"optimizer.{name}": t for name, t in state.optimizer.items()}
        notes = {"progress": json.dumps(asdict(state.progress)), "tokenizer": state.tokenizer}
        self.write_log(state.progress)
        workspace.write_file(self.folder / _STATE, save(tensors, notes))

    def read_state(self) -> State | None:
        path = self.folder / _STATE
        if not path.exists():
            return None
        parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}}
        try:
            with safe_open(path, "pt") as file:
                notes = file.metadata()
                for key in file.offset_keys():
                    part, _, name = key.partition(".")
                    parts[part][name] = file.get_tensor(key).clone()  # lets go of the file
            return State(Progress(**json.loads(notes["progress"])), notes["tokenizer"], **parts)
        except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
            raise _damaged(path) from error

    def drop_earlier_states(self) -> None:
        """Only the latest run can be resumed, and a state is three times the weights' size."""
        for path in self.folder.parent.glob(f"*/{_STATE}"):
            if path.parent != self.folder:
                path.unlink()


def run_folders(corpus: str, system: str) -> list[Path]:
    """Latest first."""
    found = (file.parent for file in workspace.runs_folder(corpus, system).glob(f"*/{_SETTINGS}"))
    return sorted((f for f in found if f.name.isdecimal()), key=lambda f: -int(f.name))


def next_folder(corpus: str, system: str) -> Path:
    parent = workspace.runs_folder(corpus, system)
    taken = (int(folder.name) for folder in parent.glob("*") if folder.name.isdecimal())
    return parent / str(max(taken, default=0) + 1)


@contextmanager
def only_writer(corpus: str, system: str) -> Iterator[None]:
    """The operating system holds this lock, so that it ends with the process, however that ends."""
    folder = workspace.runs_folder(corpus, system)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another run is training {system} on {corpus} in {folder}. Wait for it, stop it, "
            "or give this one another FRIENDSHOT_HOME."
        ) from None
    except OSError as error:
        raise workspace.cannot_write(folder, error) from error
    with held:
        for draft in folder.glob("*/.*.draft"):  # left by a run that was killed while it wrote
            draft.unlink()
        yield


def _damaged(path: Path) -> UserError:
    return UserError(f"Can't resume: {path} is damaged. Leave out --resume to start again.")
