"""The conversation model f^CM: an encoder-decoder Transformer.

It departs from Vaswani et al. in normalising before each block, which trains without a long
warm-up, and in having no biases or gains, so that every weight is a matrix.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.models.attention import Across, Cache, Within
from core.models.backbone import Added, Backbone, Decoding, matrix, norm
from core.models.dropout import Dropout
from core.models.packing import Batch, Side
from core.models.weights import Weights

Linear = Callable[[Tensor, Tensor], Tensor]  # (a parameter, rows) to rows
Rows = Callable[[Tensor], Tensor]


class Layer(nn.Module):
    def __init__(self, width: int, decoder: bool, rng: torch.Generator) -> None:
        super().__init__()
        new = partial(matrix, rng)
        self.qkv, self.out = new(3 * width, width), new(width, width, 0.5)
        self.up, self.down = new(4 * width, width), new(width, 4 * width, 0.5)
        if decoder:
            self.cross_q, self.cross_kv = new(width, width), new(2 * width, width)
            self.cross_out = new(width, width, 0.5)
        self.wider: Added | None = None

    def forward(
        self,
        x: Tensor,
        linear: Linear,
        attend_self: Rows,
        attend_source: Rows | None = None,
        drop: Rows = lambda x: x,
    ) -> Tensor:
        def block(x: Tensor, first: Tensor, middle: Rows, last: Tensor) -> Tensor:
            return linear(last, middle(linear(first, norm(x))))

        x = x + drop(block(x, self.qkv, attend_self, self.out))
        if attend_source:
            x = x + drop(block(x, self.cross_q, attend_source, self.cross_out))
        fed = block(x, self.up, torch.relu_, self.down)
        if self.wider:
            fed = fed + block(x, self.wider["up"], torch.relu_, self.wider["down"])
        return x + drop(fed)


class Transformer(Backbone):
    positions: Tensor

    def _build(self, layers: int, rng: torch.Generator) -> None:
        width = self.width
        self.encoder = nn.ModuleList(Layer(width, False, rng) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(width, True, rng) for _ in range(layers))
        rates = 1e4 ** -(torch.arange(0, width, 2) / width)
        angles = torch.arange(self.max_tokens)[:, None] * rates
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), False)

    def widen(self, parameters: int, rng: torch.Generator) -> None:
        """Spend that many more parameters on feed-forward units, which at first change nothing."""
        layers = [layer for layer in self.modules() if isinstance(layer, Layer)]
        units = max(1, round(parameters / (2 * self.width * len(layers))))
        for layer in layers:
            up, down = matrix(rng, units, self.width), matrix(rng, self.width, units, 0)
            layer.wider = Added(up=up, down=down)

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        encoded, y = self._read(weights, batch, prefix, dropout)
        return norm(self._answer(weights, batch, encoded, y, dropout))

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        encoded, _ = self._read(weights, batch, prefix, Dropout())
        return Decoding(self._caches(weights, batch, encoded))

    def decode(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        return norm(self._step(weights, decoding, tokens))

    def _read(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """The encoder's output, and the decoder's input."""
        source = batch.source
        x, y = self._embed(weights, source, batch.target)
        if prefix is not None:
            # Every query opens with a START slot, and h_s is added to it, scaled as a word is. A
            # model that was trained without h_s then loses nothing when first given one near zero.
            x = x.index_add(0, source.firsts, self._for_pairs(prefix, source).to(x.dtype))
        return self._encode(weights, source, x, dropout), y

    def _for_pairs(self, prefix: Tensor, source: Side) -> Tensor:
        return prefix.index_select(0, source.owner[source.firsts]) * self.width**0.5

    def _embed(self, weights: Weights, *sides: Side) -> tuple[Tensor, ...]:
        # One lookup for both sides, as each lookup's gradient is as large as the whole table.
        ids, owner = torch.cat([s.ids for s in sides]), torch.cat([s.owner for s in sides])
        positions = self.positions.index_select(0, torch.cat([s.positions for s in sides]))
        x = self._placed(weights.embed(self.embedding, ids, owner), positions)
        return x.split_with_sizes([len(side.ids) for side in sides])

    def _placed(self, words: Tensor, positions: Tensor) -> Tensor:
        return positions.to(words.dtype).add(words, alpha=self.width**0.5)

    def _encode(self, weights: Weights, source: Side, x: Tensor, dropout: Dropout) -> Tensor:
        linear = partial(weights.linear, spans=source.spans)
        within = Within(source, self.heads, x.dtype, causal=False)
        for layer in self.encoder:
            x = layer(x, linear, within, drop=partial(dropout, source))
        return norm(x)

    def _answer(
        self, weights: Weights, batch: Batch, encoded: Tensor, y: Tensor, dropout: Dropout
    ) -> Tensor:
        target = batch.target
        linear = partial(weights.linear, spans=target.spans)
        past = Within(target, self.heads, y.dtype, causal=True)
        across = Across(batch, self.heads, y.dtype, past.grid)
        for layer, memory in zip(self.decoder, self._memory(weights, batch, encoded), strict=True):
            y = layer(y, linear, past, partial(across, memory), partial(dropout, target))
        return y

    def _memory(self, weights: Weights, batch: Batch, encoded: Tensor) -> list[Tensor]:
        """Each decoder layer's keys and values."""
        matrices = (layer.get_parameter("cross_kv") for layer in self.decoder)
        return [weights.linear(each, encoded, batch.source.spans) for each in matrices]

    def _caches(self, weights: Weights, batch: Batch, encoded: Tensor) -> list[Cache]:
        memories = self._memory(weights, batch, encoded)
        return [Cache(memory, batch.source, self.heads, self.max_tokens) for memory in memories]

    def _step(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        y = F.embedding(tokens, weights.values[self.embedding])
        y = self._placed(y, self.positions[decoding.caches[0].length])
        if decoding.steer is not None:
            y = y + decoding.steer
        for layer, cache in zip(self.decoder, decoding.caches, strict=False):
            y = layer(y, weights.linear, cache.attend_past, cache.attend_source)
        return y
