"""A GRU over packed rows, given its weights at each call.

`nn.GRU` owns its weights, and on packed input its backward pass is quadratic in the length.
"""

import numpy as np
import torch
from torch import Tensor, nn

from core.data.split import Ints
from core.models.weights import Weights, matrix


class Gru(nn.Module):
    def __init__(self, inputs: int, size: int, rng: torch.Generator) -> None:
        super().__init__()
        self.size = size
        self.input, self.recurrent = matrix(rng, 3 * size, inputs), matrix(rng, 3 * size, size)

    def step(self, weights: Weights, gates: Tensor, state: Tensor) -> Tensor:
        """`gates` is the input, already multiplied by `self.input`."""
        parts = [2 * self.size, self.size]
        both, new = gates.split(parts, 1)
        past_both, past_new = weights.linear(self.recurrent, state).split(parts, 1)
        reset, keep = (both + past_both).sigmoid().chunk(2, 1)
        return new.addcmul(reset, past_new).tanh().lerp(state, keep)

    def forward(
        self,
        weights: Weights,
        gates: Tensor,
        firsts: Ints,
        lengths: Ints,
        state: Tensor | None = None,
        backward: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The state at each row, and each sequence's last. A sequence is a run of rows."""
        # Longest first, so that the sequences which go on are always the leading ones.
        order = np.argsort(-lengths, kind="stable")
        time, rank = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
        ends = (firsts + lengths - 1, firsts)
        start, end = ends if backward else ends[::-1]
        rows = start[order[rank]] + (-time if backward else time)

        def index(rows: Ints) -> Tensor:
            return torch.tensor(rows, device=gates.device)

        h = gates.new_zeros(len(order), self.size) if state is None else state[index(order)]
        found = []
        for now in gates.index_select(0, index(rows)).split(np.bincount(time).tolist()):
            found.append(h := self.step(weights, now, h[: len(now)]))
        states = h.new_zeros(len(gates), self.size).index_copy(0, index(rows), torch.cat(found))
        return states, states.index_select(0, index(end))


class BiGru(nn.Module):
    def __init__(self, inputs: int, size: int, rng: torch.Generator) -> None:
        super().__init__()
        self.ahead, self.back = Gru(inputs, size, rng), Gru(inputs, size, rng)

    def forward(
        self, weights: Weights, x: Tensor, firsts: Ints, lengths: Ints
    ) -> tuple[Tensor, Tensor]:
        """As `Gru`, with the two directions side by side."""
        ahead, back = (
            gru(weights, weights.linear(gru.input, x), firsts, lengths, backward=gru is self.back)
            for gru in (self.ahead, self.back)
        )
        return torch.cat([ahead[0], back[0]], 1), torch.cat([ahead[1], back[1]], 1)
