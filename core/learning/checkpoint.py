"""A run's tensors on disk: its best weights, and the state that `--resume` needs.

The weights' file is named by its digest, and the card (the run's JSON description), written last,
names the file. So if a write is interrupted, the card on disk still describes complete weights.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import zstandard
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from core.errors import UserError
from core.workspace import migrations, write_file
from core.workspace.runs import Card, Run

_SCALE = ".scale"  # ends the name of a compact matrix's scales
_LARGEST_BYTE = 127
_LENGTH = 8  # bytes, in which a safetensors file gives its header's length


@dataclass(frozen=True)
class Checkpoint:
    """A run's best weights, and what is needed to use them."""

    card: Card
    tokenizer: str  # its spec; empty for a pretrained model, which has its own
    weights: Mapping[str, Tensor]


@dataclass
class Progress:
    """The part of a run's resumable state that is not tensors: its step, best loss and log."""

    start: str | None = None  # the digest of the weights that training began from
    step: int = 0
    seconds: float = 0.0  # spent in steps, not in validating or saving
    best: float | None = None  # the lowest validation loss so far
    unlogged: list[float] = field(default_factory=list)  # training losses since the last log line
    unlogged_values: dict[str, list[float]] = field(default_factory=dict)  # an objective's own
    log: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class State:
    """All that a stopped run needs to resume."""

    progress: Progress
    tokenizer: str
    weights: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor]


def write(run: Run, checkpoint: Checkpoint, compact: bool = False) -> Card:
    """Store a run's weights and card, delete its older weights, and return the card as stored.

    `compact` quantizes the matrices to int8, with a scale for each row.
    """
    tensors = {name: weight.detach().cpu() for name, weight in checkpoint.weights.items()}
    parameters = sum(tensor.numel() for tensor in tensors.values())
    spec = torch.tensor(np.frombuffer(checkpoint.tokenizer.encode(), np.uint8))
    content = save((_quantized(tensors) if compact else tensors) | {"tokenizer": spec})
    card = replace(checkpoint.card, parameters=parameters, digest=_digest(content))
    write_file(run.folder / card.weights_file, content)
    run.write_card(card)
    for file in run.folder.glob("weights-*"):
        if file.name != card.weights_file:
            file.unlink()
    return card


def read(run: Run) -> Checkpoint:
    card = run.card()
    try:
        content = _content(run.folder / card.weights_file)
    except OSError as error:
        raise run.unusable(f"is missing its weights ({error.strerror})") from error
    if _digest(content) != card.digest:
        raise run.unusable("has damaged weights")
    tensors = load(content)
    tokenizer = tensors.pop("tokenizer").numpy().tobytes().decode()
    weights = {
        migrations.weight_name(name): tensor * tensors.get(name + _SCALE, 1.0)
        for name, tensor in tensors.items()
        if not name.endswith(_SCALE)
    }
    return Checkpoint(card, tokenizer, weights)


def copy(source: Run, target: Run, card: Card) -> None:
    """Copy a run's log and weights to `target`, under `card`. The weights' digest stays valid."""
    content = _content(source.folder / card.weights_file)
    write_file(target.folder / card.weights_file, content)
    target.write_log(source.log())
    target.write_card(card)


def write_state(run: Run, state: State) -> None:
    tensors = {f"weights.{name}": t for name, t in state.weights.items()}
    tensors |= {f"optimizer.{name}": t for name, t in state.optimizer.items()}
    notes = {"progress": json.dumps(asdict(state.progress)), "tokenizer": state.tokenizer}
    run.write_log(state.progress.log)
    write_file(run.state_file, save(tensors, notes))


def read_state(run: Run) -> State | None:
    if not run.state_file.exists():
        return None
    parts: dict[str, dict[str, Tensor]] = {"weights": {}, "optimizer": {}}
    try:
        with safe_open(run.state_file, "pt") as file:
            notes = file.metadata()
            for stored, current in migrations.state_names(file.offset_keys()).items():
                part, _, name = current.partition(".")
                parts[part][name] = file.get_tensor(stored).clone()  # lets go of the file
        return State(Progress(**json.loads(notes["progress"])), notes["tokenizer"], **parts)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Can't resume: {run.state_file} is damaged. Leave out --resume to start again."
        ) from error


def _content(whole: Path) -> bytes:
    """The bytes of a weights file, rebuilt if stored as a difference. Empty if that is damaged."""
    stored = next(whole.parent.glob(f"{whole.stem}.minus-*.zst"), None)
    if whole.exists() or not stored:
        return whole.read_bytes()
    start = _content(_weights_in(whole.parent.with_name(stored.stem.partition(".minus-")[2])))
    try:
        difference = zstandard.decompress(stored.read_bytes())
        return (np.frombuffer(difference, np.uint8) + _aligned(start, difference)).tobytes()
    except (zstandard.ZstdError, ValueError):
        return b""


def store_difference(folder: Path, start: Path) -> None:
    """Store a folder's weights as their difference from those in `start`, if that halves the size.

    `weights-DIGEST.minus-START.zst` then replaces `weights-DIGEST.safetensors`, without loss. START
    is the name of the folder `start`, which must lie beside this one.
    """
    whole = _weights_in(folder)
    own = _content(whole)
    difference = np.frombuffer(own, np.uint8) - _aligned(_content(_weights_in(start)), own)
    if 2 * len(packed := zstandard.compress(difference.tobytes(), 9)) < len(own):
        write_file(whole.with_suffix(f".minus-{start.name}.zst"), packed)
        whole.unlink(missing_ok=True)


def store_dependants_whole(start: Path) -> None:
    """Undo `store_difference` in all folders that depend on `start`, so that it may be replaced."""
    for stored in start.parent.glob(f"*/weights-*.minus-{start.name}.zst"):
        whole = _weights_in(stored.parent)
        write_file(whole, _content(whole))
        stored.unlink()


def _weights_in(folder: Path) -> Path:
    """The path of a run folder's weights file, as it is named when it is stored whole."""
    stored = next(folder.glob("weights-*"), folder / "weights")
    return folder / f"{stored.name.partition('.')[0]}.safetensors"


def _aligned(start: bytes, like: bytes) -> NDArray[np.uint8]:
    """Lay out checkpoint `start`'s tensors at the byte offsets they have in checkpoint `like`.

    Bytes with no tensor of the same name and size in `start` are zero.
    """
    aligned, in_start = np.zeros(len(like), np.uint8), _places(start)
    for name, place in _places(like).items():
        tensor = np.frombuffer(start[in_start.get(name, slice(0))], np.uint8)
        if len(tensor) == place.stop - place.start:
            aligned[place] = tensor
    return aligned


def _places(file: bytes) -> dict[str, slice]:
    """Where each tensor's bytes lie in a safetensors file, by the tensor's current name."""
    first = _LENGTH + int.from_bytes(file[:_LENGTH], "little")
    header = json.loads(file[_LENGTH:first])
    return {
        migrations.weight_name(name): slice(*(first + n for n in entry["data_offsets"]))
        for name, entry in header.items()
    }


def _quantized(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Round each matrix stochastically to int8, with a scale for each row, except a memory's."""
    tensors, rng = dict(weights), torch.Generator().manual_seed(0)
    for name, weight in sorted(weights.items()):  # safetensors loads them in any order
        # A memory and a vector are a few kilobytes, and each of their numbers matters.
        if weight.ndim == 2 and not name.startswith("memory."):
            scale = weight.abs().amax(1, True).clamp(min=1e-12) / _LARGEST_BYTE
            # Rounding to the nearest would undo a short run that began from compact weights.
            rounded = (weight / scale + torch.rand(weight.shape, generator=rng)).floor()
            tensors[name] = rounded.clamp(-_LARGEST_BYTE, _LARGEST_BYTE).to(torch.int8)
            tensors[name + _SCALE] = scale
    return tensors


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
