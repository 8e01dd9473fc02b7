"""Keeps a reply from parroting a remembered message, from looping, and from stopping mid-word."""

import re

import numpy as np
import torch
from torch import Tensor

from core.data.memories import Memories
from core.data.split import Ints
from core.data.tokenizer import Tokenizer

# No run of this many tokens occurs twice in a reply. The first is for runs whose last token opens
# a word: inside one, a ban would force a misspelling, as of a second "I don't".
_LOOP, _ANY_LOOP = 3, 6
_AFTER_A_MESSAGE = "\N{REPLACEMENT CHARACTER}"  # which no token's caseless text has


def searchable(memories: Memories, tokenizer: Tokenizer) -> str:
    """The remembered messages as one caseless text."""
    pieces = np.array(tokenizer.caseless, object)[memories.tokens]
    return "".join(np.insert(pieces, memories.lengths.cumsum(), _AFTER_A_MESSAGE))


def ban(
    logits: Tensor, written: Ints, tokenizer: Tokenizer, remembered: str, copy_limit: int | None
) -> None:
    """Rule out, in place, the tokens that would loop or copy.

    `written` is [replies, tokens], and `remembered` is what `searchable` gives.
    """
    short = _loops(written, _LOOP)
    banned = [short[:, tokenizer.opens_word[short[1]]], _loops(written, _ANY_LOOP)]
    if remembered and copy_limit and written.shape[1] >= copy_limit:
        banned.append(_copies(written[:, -copy_limit:], tokenizer, remembered))
    rows, tokens = np.hstack(banned)
    logits[rows[tokens != tokenizer.end], tokens[tokens != tokenizer.end]] = -torch.inf


def _loops(written: Ints, size: int) -> Ints:
    """[2, N]: replies, and tokens that would repeat a run of that size in them."""
    if written.shape[1] < size:
        return np.zeros((2, 0), np.int64)
    runs = np.lib.stride_tricks.sliding_window_view(written, size, axis=1)
    rows, at = (runs[:, :, :-1] == written[:, None, 1 - size :]).all(2).nonzero()
    return np.stack([rows, runs[rows, at, -1]])


def _copies(runs: Ints, tokenizer: Tokenizer, remembered: str) -> Ints:
    """[2, N]: replies, and tokens with which their run would go on as a message does.

    It compares text, as a capital letter or another split of a word gives other tokens.
    """
    found = []
    for row, tokens in enumerate(runs.tolist()):
        run, at = "".join(tokenizer.caseless[token] for token in tokens), -1
        while (at := remembered.find(run, at + 1)) >= 0:
            rest = remembered[at + len(run) : remembered.index(_AFTER_A_MESSAGE, at)]
            found += [(row, token) for token in tokenizer.starts_of(rest)]
    return np.array(found, np.int64).reshape(-1, 2).T


def ended(text: str) -> str:
    """A reply that ran out of tokens, up to its last whole sentence, or else word."""
    if sentences := re.match(r"(?s).*(?:[.!?]+[\"')\]]*(?=\s|$)|[\u3002\uff01\uff1f])", text):
        return sentences[0]
    return text.rsplit(maxsplit=1)[0].rstrip(",;:") + "…" if text else text
