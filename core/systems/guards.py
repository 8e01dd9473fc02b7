"""Keeps a reply from parroting a remembered message, from looping, and from stopping mid-word."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from core.data.memories import BLANK
from core.data.split import Ints
from core.data.tokenizer import Tokenizer
from core.models.memory import Memory, Places

COPY_LIMIT = 8  # tokens in a row from one remembered message
# No run of this many tokens occurs twice in a reply. The first is for runs whose last token opens
# a word: inside one, a ban would force a misspelling, as of a second "I don't".
_LOOP, _ANY_LOOP = 3, 6


@dataclass(frozen=True)
class Guarded:
    """Adjusts the logits at each step of sampling."""

    memory: Memory | None
    queries: list[Ints]
    tokenizer: Tokenizer
    copy_limit: int | None

    def __call__(self, logits: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        so_far, end = written.numpy(), self.tokenizer.end
        short = _loops(so_far, _LOOP)
        banned = [short[:, self.tokenizer.opens_word[short[1]]], _loops(so_far, _ANY_LOOP)]
        if self.memory:
            before = np.pad(so_far, ((0, 0), (3, 0)), constant_values=BLANK)[:, :-4:-1]
            logits = self.memory.log_odds(logits, Places(before, replies.numpy(), self.queries))
            if self.copy_limit and so_far.shape[1] >= self.copy_limit:
                banned.append(self.memory.memories.continuations(so_far[:, -self.copy_limit :]))
        rows, tokens = np.hstack(banned)
        logits[rows[tokens != end], tokens[tokens != end]] = -torch.inf
        return logits


def _loops(written: Ints, size: int) -> Ints:
    """[2, N]: replies, and tokens that would repeat a run of that size in them."""
    if written.shape[1] < size:
        return np.zeros((2, 0), np.int64)
    runs = np.lib.stride_tricks.sliding_window_view(written, size, axis=1)
    rows, at = (runs[:, :, :-1] == written[:, None, 1 - size :]).all(2).nonzero()
    return np.stack([rows, runs[rows, at, -1]])


def ended(text: str) -> str:
    """A reply that ran out of tokens, up to its last whole sentence, or else word."""
    if sentences := re.match(r"(?s).*(?:[.!?]+[\"')\]]*(?=\s|$)|[\u3002\uff01\uff1f])", text):
        return sentences[0]
    return text.rsplit(maxsplit=1)[0].rstrip(",;:") + "…" if text else text
