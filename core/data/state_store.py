"""A language model's states for a corpus's pairs, on disk. Any file here is safe to delete.

A pair is found by a digest of its tokens, and a file is named by its checksum. So processes can
add files side by side, and a stopped one loses only the file that it was making.
"""

import hashlib
import zlib
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from core import workspace
from core.data.tokenizer import Example


class Reading(NamedTuple):
    """What the language model makes of one pair."""

    states: Tensor  # [source and target tokens, width], in fp16
    logits: Tensor  # [target tokens, a few]: those that can't be had from the states


def key(example: Example) -> int:
    tokens = np.concatenate([example.source, [-1], example.target]).astype("<i4")
    return int.from_bytes(hashlib.blake2b(tokens.tobytes(), digest_size=7).digest())


class StateStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file_of: dict[int, Path] = {}
        self._opened: dict[int, Reading] = {}  # views of mapped files, which take no memory
        self.refresh()

    def refresh(self) -> None:
        """Take note of the files that other processes have added."""
        for path in {*self.folder.glob("*.safetensors")} - {*self._file_of.values()}:
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                self._file_of |= dict.fromkeys(file.get_tensor("keys").tolist(), path)

    def __contains__(self, pair: int) -> bool:
        return pair in self._file_of

    def get(self, pair: int) -> Reading | None:
        if pair not in self._opened and (path := self._file_of.get(pair)):
            self._open(path)
        return self._opened.get(pair)

    def add(self, readings: Mapping[int, Reading]) -> None:
        states, logits = zip(*readings.values(), strict=True)
        tensors = {
            "keys": torch.tensor(list(readings)),
            "lengths": torch.tensor([list(map(len, states)), list(map(len, logits))]),
            "states": torch.cat(states),
            "logits": torch.cat(logits),
        }
        content = save(tensors)
        path = self.folder / f"{_checksum(content)}.safetensors"
        workspace.write_file(path, content)
        self._file_of |= dict.fromkeys(readings, path)

    def _open(self, path: Path) -> None:
        """A file that is gone or damaged is forgotten, so that its pairs are read again."""
        with suppress(OSError):
            if _checksum(path.read_bytes()) == path.stem:
                tensors = load_file(path)
                states, logits = (
                    [tensors[name][a:b] for a, b in pairwise([0, *lengths.cumsum(0).tolist()])]
                    for name, lengths in zip(Reading._fields, tensors["lengths"], strict=True)
                )
                readings = map(Reading, states, logits)
                self._opened |= zip(tensors["keys"].tolist(), readings, strict=True)
                return
            path.unlink()
        self._file_of = {pair: file for pair, file in self._file_of.items() if file != path}


def _checksum(content: bytes) -> str:
    return f"{len(content):x}-{zlib.crc32(content):08x}"
