"""Dropout that does not depend on how a batch is split between processes or pieces."""

import torch
from torch import Tensor

from core.kernels.packing import Side

_MASKS = 509


class Dropout:
    """Serves one forward pass.

    Each use draws a small table of masks, and a token picks its own by its pair and its position.
    That also takes a tenth of the random numbers that `F.dropout` would.
    """

    def __init__(self, rate: float = 0.0, seed: int = 0) -> None:
        self._rate = rate
        self._rng = torch.Generator().manual_seed(seed)

    def __call__(self, side: Side, x: Tensor) -> Tensor:
        if not self._rate:
            return x
        kept = torch.rand(_MASKS, x.shape[1], generator=self._rng) >= self._rate
        masks = (kept / (1 - self._rate)).to(x)
        return x * masks.index_select(0, (side.checksums + side.positions) % _MASKS)

    def normal(self, side: Side, width: int) -> Tensor:
        """Standard normal noise, a row for each pair, picked in the same way."""
        table = torch.randn(_MASKS, width, generator=self._rng).to(side.ids.device)
        return table[side.checksums[side.firsts] % _MASKS]
