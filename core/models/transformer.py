"""The conversation model f^CM: an encoder-decoder Transformer, given its weights at each call.

It departs from Vaswani et al. in normalising before each block, which trains without a long
warm-up, and in having no biases or gains, so that every weight is a matrix.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.models.attention import Cache, Grid, attend, blocking, same_pair
from core.models.dropout import Dropout
from core.models.packing import Batch, Side
from core.models.weights import Weights

Linear = Callable[[Tensor, Tensor], Tensor]  # (a parameter, rows) to rows
Rows = Callable[[Tensor], Tensor]


def _matrix(rng: torch.Generator, outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(outputs, inputs, generator=rng) * gain * inputs**-0.5)


def _norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


class Layer(nn.Module):
    def __init__(self, width: int, decoder: bool, rng: torch.Generator) -> None:
        super().__init__()
        matrix = partial(_matrix, rng)
        self.qkv, self.out = matrix(3 * width, width), matrix(width, width, 0.5)
        self.up, self.down = matrix(4 * width, width), matrix(width, 4 * width, 0.5)
        if decoder:
            self.cross_q, self.cross_kv = matrix(width, width), matrix(2 * width, width)
            self.cross_out = matrix(width, width, 0.5)

    def forward(
        self,
        x: Tensor,
        linear: Linear,
        attend_self: Rows,
        attend_source: Rows | None = None,
        drop: Rows = lambda x: x,
    ) -> Tensor:
        def block(x: Tensor, first: Tensor, middle: Rows, last: Tensor) -> Tensor:
            return x + drop(linear(last, middle(linear(first, _norm(x)))))

        x = block(x, self.qkv, attend_self, self.out)
        if attend_source:
            x = block(x, self.cross_q, attend_source, self.cross_out)
        return block(x, self.up, torch.relu_, self.down)


class Transformer(nn.Module):
    positions: Tensor

    def __init__(
        self,
        vocabulary: int,
        width: int,
        layers: int,
        heads: int,
        max_tokens: int,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self.width, self.heads, self.max_tokens = width, heads, max_tokens
        self.embedding = _matrix(rng, vocabulary, width)  # also the output layer
        self.encoder = nn.ModuleList(Layer(width, False, rng) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(width, True, rng) for _ in range(layers))
        angles = torch.arange(max_tokens)[:, None] * 1e4 ** -(torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), False)

    def loss(
        self,
        weights: Weights,
        batch: Batch,
        prefix: Tensor | None = None,
        dropout: Dropout | None = None,
    ) -> Tensor:
        """The sum, over the batch's speakers, of their mean loss for a token."""
        states = self(weights, batch, prefix, dropout)
        return weights.loss(self.embedding, states, batch.labels, batch.share, batch.target.spans)

    def forward(
        self,
        weights: Weights,
        batch: Batch,
        prefix: Tensor | None = None,
        dropout: Dropout | None = None,
    ) -> Tensor:
        """The decoder's last states. `prefix` stands for h_s, with a row for each speaker."""
        source, target, dropout = batch.source, batch.target, dropout or Dropout()
        x, y = self._embed(weights, source, target)
        memories = self._encode(weights, source, x, prefix, dropout)
        grid = Grid(target, self.heads)
        causal = blocking(same_pair(target, target).tril(), y.dtype)
        across = blocking(same_pair(target, source), y.dtype)

        def attend_source(memory: Tensor, q: Tensor) -> Tensor:
            keys, values = memory
            return grid.join(attend(grid.split(q, 1).squeeze(0), keys, values, across))

        linear = partial(weights.linear, spans=target.spans)
        attend_past = partial(_attend_self, grid, causal)
        for layer, memory in zip(self.decoder, memories, strict=True):
            y = layer(
                y, linear, attend_past, partial(attend_source, memory), partial(dropout, target)
            )
        return _norm(y)

    def prefill(self, weights: Weights, source: Side, prefix: Tensor | None) -> list[Cache]:
        """Encode the queries, ready for `decode`."""
        memories = self._encode(weights, source, self._embed(weights, source)[0], prefix, Dropout())
        lines = source.cell_of_row[source.firsts] // source.row_in_cell.shape[1]
        pairs = torch.arange(len(lines), device=lines.device)
        own = source.pair_in_cell[lines, None] == pairs[:, None, None]
        return [Cache(m[:, lines], blocking(own, m.dtype), self.max_tokens) for m in memories]

    def decode(self, weights: Weights, caches: list[Cache], tokens: Tensor) -> Tensor:
        """Take one more token of each reply, and give the logits of the next."""
        y = F.embedding(tokens, weights.values[self.embedding])
        y = self._placed(y, self.positions[caches[0].length])
        for layer, cache in zip(self.decoder, caches, strict=True):
            y = layer(y, weights.linear, cache.attend_past, cache.attend_source)
        return weights.linear(self.embedding, _norm(y))

    def _embed(self, weights: Weights, *sides: Side) -> tuple[Tensor, ...]:
        # One lookup for both sides, as each lookup's gradient is as large as the whole table.
        ids, owner = torch.cat([s.ids for s in sides]), torch.cat([s.owner for s in sides])
        positions = self.positions.index_select(0, torch.cat([s.positions for s in sides]))
        x = self._placed(weights.embed(self.embedding, ids, owner), positions)
        return x.split_with_sizes([len(side.ids) for side in sides])

    def _placed(self, words: Tensor, positions: Tensor) -> Tensor:
        return positions.to(words.dtype).add(words, alpha=self.width**0.5)

    def _encode(
        self, weights: Weights, source: Side, x: Tensor, prefix: Tensor | None, dropout: Dropout
    ) -> list[Tensor]:
        """Each decoder layer's keys and values, as [2, R, H, L, D]."""
        if prefix is not None:
            # Every query opens with a START slot, and h_s is added to it, scaled as a word is. A
            # model that was trained without h_s then loses nothing when first given one near zero.
            each = prefix.index_select(0, source.owner[source.firsts])
            x = x.index_add(0, source.firsts, (each * self.width**0.5).to(x.dtype))
        grid = Grid(source, self.heads)
        linear = partial(weights.linear, spans=source.spans)
        attend_self = partial(_attend_self, grid, blocking(same_pair(source, source), x.dtype))
        for layer in self.encoder:
            x = layer(x, linear, attend_self, drop=partial(dropout, source))
        x = _norm(x)
        return [grid.split(linear(layer.get_parameter("cross_kv"), x), 2) for layer in self.decoder]


def _attend_self(grid: Grid, bias: Tensor, qkv: Tensor) -> Tensor:
    q, k, v = grid.split(qkv, 3)
    return grid.join(attend(q, k, v, bias))
