"""Multi-head attention: over a packed batch, and one token at a time from a KV cache.

The first is written with matmul and softmax, as fused kernels have no second derivative, and on a
CPU are slower at these lengths. For one token and no gradient, the fused kernel is the quicker.
Shapes: N rows, R lines and L cells of a grid (see `core.kernels.packing`), H heads of width D.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from core.kernels.packing import Batch, Side

Rows = Callable[[Tensor], Tensor]  # a function of a tensor that has a row for each token
# `cross_attention` or `KvCache.cross_attention`, so that training and generation share their code.
CrossAttention = Callable[[Batch, int, Tensor], Rows]

# Finite, so that an empty cell, which may attend to nothing, yields no NaN.
_BLOCKED = -1e9


def self_attention(side: Side, heads: int, causal: bool) -> Rows:
    """Make the function that attends within each text: [N, 3 × H × D] (q, k, v) to [N, H × D]."""
    bias = _bias(_same_pair(side, side).tril() if causal else _same_pair(side, side))
    to_grid, to_rows = _to_grid(side, 3, heads), _to_rows(side, heads)

    def attend(qkv: Tensor) -> Tensor:
        q, keys, values = to_grid(qkv)
        return to_rows(_attend(q, keys, values, bias))

    return attend


def cross_attention(batch: Batch, heads: int, keys_values: Tensor) -> Rows:
    """Make the function by which each response's tokens attend to those of the pair's query.

    `keys_values` has a row for each source token. The function takes the target tokens' q vectors.
    """
    keys, values = _to_grid(batch.source, 2, heads)(keys_values)
    bias = _bias(_same_pair(batch.target, batch.source))
    to_grid, to_rows = _to_grid(batch.target, 1, heads), _to_rows(batch.target, heads)
    return lambda q: to_rows(_attend(to_grid(q).squeeze(0), keys, values, bias))


class KvCache:
    """The keys and values that a decoder attends to while it generates a reply to each query."""

    def __init__(self, batch: Batch) -> None:
        self._numbers = torch.arange(len(batch.source.firsts))  # of the unfinished replies
        self._blocks: list[list[Tensor]] = []  # such as one attention's keys, values and mask

    def add(self, *tensors: Tensor) -> list[Tensor]:
        """Track tensors with a row for each reply. Returns the list that `keep` will update."""
        self._blocks.append(block := list(tensors))
        return block

    def keep(self, numbers: Tensor) -> None:
        """Drop the rows of finished replies. `numbers` are the batch indices of the others."""
        if len(numbers) < len(self._numbers):
            rows, self._numbers = torch.isin(self._numbers, numbers), numbers
            for block in self._blocks:
                block[:] = [tensor[rows] for tensor in block]

    def self_attention(self, heads: int) -> Rows:
        """Make the function by which each reply's newest token attends to the reply so far.

        Each call of the function appends that token's key and value to the cache.
        """
        past = self.add()

        def attend(qkv: Tensor) -> Tensor:
            q, *new = qkv.view(len(qkv), 3, heads, 1, -1).unbind(1)
            past[:] = [torch.cat(both, 2) for both in zip(past, new, strict=True)] if past else new
            return _attend_one_token(q, *past)

        return attend

    def cross_attention(self, batch: Batch, heads: int, keys_values: Tensor) -> Rows:
        """Make the function by which each reply's newest token attends to the query it answers."""
        source = batch.source
        lines = source.cell_of_row[source.firsts] // source.row_in_cell.shape[1]
        allowed = source.pair_in_cell[lines, None] == source.pair[source.firsts, None, None]
        keys, values = _to_grid(source, 2, heads)(keys_values)[:, lines]
        block = self.add(keys, values, _bias(allowed).to(keys.dtype))
        return lambda q: _attend_one_token(q, *block)


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    return bias.to(q.dtype).add(q @ k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1) @ v


def _attend_one_token(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q.view(*k.shape[:2], 1, -1), k, v, bias).flatten(1)


def _same_pair(queries: Side, keys: Side) -> Tensor:
    return queries.pair_in_cell[:, :, None] == keys.pair_in_cell[:, None, :]


def _bias(allowed: Tensor) -> Tensor:
    """Turn a boolean attention mask, [R, L, L], into one to add to the scores, [R, 1, L, L]."""
    return (~allowed * _BLOCKED)[:, None]


def _to_grid(side: Side, parts: int, heads: int) -> Rows:
    """Make a function that copies rows, [N, parts × H × D], into a grid, [parts, R, H, L, D]."""
    (lines, cells), moves = side.row_in_cell.shape, _moves(side, parts, heads)

    def move(x: Tensor) -> Tensor:
        moved = _Gather.apply(x.view(len(x) * parts * heads, -1), *moves)
        return moved.view(parts, lines, heads, cells, -1)

    return move


def _to_rows(side: Side, heads: int) -> Rows:
    """Make a function that copies a side's grid, [R, H, L, D], back into rows, [N, H × D]."""
    to_grid, to_rows = _moves(side, 1, heads)
    return lambda x: _Gather.apply(x.flatten(0, 2), to_rows, to_grid).view(-1, heads * x.shape[3])


def _moves(side: Side, parts: int, heads: int) -> tuple[Tensor, Tensor]:
    """Two gather indices over vectors of width D: from rows to the grid, and from grid to rows."""
    lines, cells = side.row_in_cell.shape
    piece = torch.arange(parts * heads, device=side.ids.device).view(parts, heads)
    to_grid = side.row_in_cell[:, None] * piece.numel() + piece[:, None, :, None]
    place = side.cell_of_row[:, None, None]
    slab = (piece // heads * lines + place // cells) * heads + piece % heads
    return to_grid.ravel(), (slab * cells + place % cells).ravel()


class _Gather(torch.autograd.Function):
    """`index_select`, whose backward pass gathers by the inverse index, as a scatter is slower.

    That is exact, as real rows and cells pair off one to one, and padding has no gradient.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Tensor, back: Tensor) -> Tensor:
        ctx.reverse = back, there
        return x.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Gather.apply(grad.contiguous(), *ctx.reverse), None, None
