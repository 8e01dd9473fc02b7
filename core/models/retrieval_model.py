"""A Transformer that also attends to replies retrieved from friends, after Song et al. 2018."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from core.models.attention import Across, Cache
from core.models.backbone import Added, Decoding, matrix, norm
from core.models.dropout import Dropout
from core.models.packing import Batch
from core.models.transformer import Transformer
from core.models.weights import Weights


class RetrievalModel(Transformer):
    """They get an attention of their own: the pooled model would take them for the query."""

    reads_retrieved = True

    def _build(self, layers: int, rng: torch.Generator) -> None:
        super()._build(layers, rng)
        new, width = partial(matrix, rng), self.width
        self.retrieved = Added(
            q=new(width, width), kv=new(2 * width, width), out=new(width, width, 0.01)
        )

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        y = self._answer(weights, batch, *self._read(weights, batch, prefix, dropout), dropout)
        other, memory = self._read_retrieved(weights, batch, dropout)
        linear = partial(weights.linear, spans=batch.target.spans)
        found = Across(other, self.heads, y.dtype)(memory, linear(self.retrieved["q"], norm(y)))
        return norm(y + linear(self.retrieved["out"], found))

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        decoding = super().prefill(weights, batch, prefix, seeds)
        other, memory = self._read_retrieved(weights, batch, Dropout())
        decoding.caches.append(Cache(memory, other.source, self.heads))
        return decoding

    def decode(self, weights: Weights, decoding: Decoding, tokens: Tensor) -> Tensor:
        y = self._step(weights, decoding, tokens)
        found = decoding.caches[-1].attend_source(weights.linear(self.retrieved["q"], norm(y)))
        return norm(y + weights.linear(self.retrieved["out"], found))

    def _read_retrieved(
        self, weights: Weights, batch: Batch, dropout: Dropout
    ) -> tuple[Batch, Tensor]:
        other = batch.asking(lambda example: example.retrieved, self.max_tokens)
        (x,) = self._embed(weights, other.source)
        encoded = self._encode(weights, other.source, x, dropout)
        return other, weights.linear(self.retrieved["kv"], encoded, other.source.spans)
