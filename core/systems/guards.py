"""Keeps a reply from parroting a remembered message, from looping, and from stopping mid-word."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core.data.memories import BLANK
from core.data.split import Ints
from core.models.memory import Memory, Places

COPY_LIMIT = 8  # tokens in a row from one remembered message
_LOOP = 3  # no run of this many tokens occurs twice in a reply


@dataclass(frozen=True)
class Guarded:
    """Adjusts the logits at each step of sampling."""

    memory: Memory | None
    queries: list[Ints]
    end: int
    copy_limit: int | None

    def __call__(self, logits: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        so_far = written.numpy()
        banned = [_loops(so_far)]
        if self.memory:
            before = np.pad(so_far, ((0, 0), (3, 0)), constant_values=BLANK)[:, :-4:-1]
            logits = self.memory.log_odds(logits, Places(before, replies.numpy(), self.queries))
            if self.copy_limit and so_far.shape[1] >= self.copy_limit:
                banned.append(self.memory.memories.continuations(so_far[:, -self.copy_limit :]))
        rows, tokens = np.hstack(banned)
        logits[rows[tokens != self.end], tokens[tokens != self.end]] = -torch.inf
        return logits


def _loops(written: Ints) -> Ints:
    """[2, N]: replies, and tokens that would repeat a run in them."""
    if written.shape[1] < _LOOP:
        return np.zeros((2, 0), np.int64)
    runs = np.lib.stride_tricks.sliding_window_view(written, _LOOP, axis=1)
    rows, at = (runs[:, :, :-1] == written[:, None, 1 - _LOOP :]).all(2).nonzero()
    return np.stack([rows, runs[rows, at, -1]])


def ended(text: str) -> str:
    """A reply that ran out of tokens, up to its last whole sentence, or else word."""
    if sentences := re.match(r"(?s).*(?:[.!?]+[\"')\]]*(?=\s|$)|[\u3002\uff01\uff1f])", text):
        return sentences[0]
    return text.rsplit(maxsplit=1)[0].rstrip(",;:") + "…" if text else text
