"""Compares runs by bits per byte on the same text.

A run scores only the first `max_tokens` tokens of a reply, so with another limit or another
tokenizer it scores other text. A reply's first words cost the most, and its end costs bits too.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core.errors import UserError

Likelihoods = NDArray[np.float64]  # [reply, 3]: the nats, tokens and bytes of each


def shared_replies(
    runs: Sequence[Likelihoods], limits: Sequence[float], least: float = 0.5
) -> NDArray[np.bool_]:
    """A mask of the replies on which these runs' likelihoods cover the same text.

    That is all of them if the runs truncate alike, else those that no run truncated. `limits` has
    each run's `max_tokens`. Raises UserError if less than the share `least` of the replies is left,
    as the shortest don't stand for the rest.
    """
    _, tokens, sizes = np.moveaxis(np.stack(runs), 2, 0)
    shared: NDArray[np.bool_] = (sizes == sizes[0]).all(0)
    if not shared.all():
        shared &= (tokens < np.array(limits)[:, None]).all(0)
    if shared.mean() < least:
        raise UserError(
            f"The runs can't be compared: they cut replies at different places, and only "
            f"{shared.sum()} of {len(shared)} are whole in all of them. Raise max_tokens."
        )
    return shared


def bits_per_byte(nats: Any, size: Any) -> Any:
    """Turn a loss in nats into bits per byte of a text of `size` UTF-8 bytes. Takes arrays too.

    A loss per token depends on how a tokenizer cuts the text, so perplexities of two tokenizers
    can't be compared. The bytes are the same for every model.
    """
    return nats / math.log(2) / np.maximum(size, 1)
