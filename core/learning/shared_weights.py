"""Keeps a bundled system's weights as their difference from its start's, as most bytes are equal.

`weights-DIGEST.minus-START.zst` stands for `weights-DIGEST.safetensors`, byte for byte. START is
the system whose folder, beside this one, has the weights that were subtracted.
"""

import json
from pathlib import Path

import numpy as np
import zstandard
from numpy.typing import NDArray

from core.workspace import migrations, write_file

_LENGTH = 8  # bytes, in which a safetensors file gives its header's length


def content(whole: Path) -> bytes:
    """That of a weights file, in whichever form it is kept. Empty if a difference is damaged."""
    stored = next(whole.parent.glob(f"{whole.stem}.minus-*.zst"), None)
    if whole.exists() or not stored:
        return whole.read_bytes()
    start = content(_weights_in(whole.parent.with_name(stored.stem.partition(".minus-")[2])))
    try:
        difference = zstandard.decompress(stored.read_bytes())
        return (np.frombuffer(difference, np.uint8) + _aligned(start, difference)).tobytes()
    except (zstandard.ZstdError, ValueError):
        return b""


def subtract(folder: Path, start: Path) -> None:
    """Store the weights in `folder` as a difference, if that saves half of their size."""
    whole = _weights_in(folder)
    own = content(whole)
    difference = np.frombuffer(own, np.uint8) - _aligned(content(_weights_in(start)), own)
    if 2 * len(packed := zstandard.compress(difference.tobytes(), 9)) < len(own):
        write_file(whole.with_suffix(f".minus-{start.name}.zst"), packed)
        whole.unlink(missing_ok=True)


def release(start: Path) -> None:
    """Store whole all weights that depend on those in this folder, so that these may change."""
    for stored in start.parent.glob(f"*/weights-*.minus-{start.name}.zst"):
        whole = _weights_in(stored.parent)
        write_file(whole, content(whole))
        stored.unlink()


def _weights_in(folder: Path) -> Path:
    """The name that the folder's weights have when they are whole."""
    stored = next(folder.glob("weights-*"), folder / "weights")
    return folder / f"{stored.name.partition('.')[0]}.safetensors"


def _aligned(start: bytes, like: bytes) -> NDArray[np.uint8]:
    """The start's tensors where `like` has its own. Elsewhere zeros, so a header stays readable."""
    aligned, theirs = np.zeros(len(like), np.uint8), _places(start)
    for name, place in _places(like).items():
        tensor = np.frombuffer(start[theirs.get(name, slice(0))], np.uint8)
        if len(tensor) == place.stop - place.start:
            aligned[place] = tensor
    return aligned


def _places(file: bytes) -> dict[str, slice]:
    """Each tensor's bytes, by its current name, as a start may be of an earlier format."""
    first = _LENGTH + int.from_bytes(file[:_LENGTH], "little")
    header = json.loads(file[_LENGTH:first])
    return {
        migrations.weight_name(name): slice(*(first + n for n in its["data_offsets"]))
        for name, its in header.items()
    }
