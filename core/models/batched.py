"""The fast stand-ins for `Weights`. They give the same results, up to rounding."""

from torch import Tensor

from core.models import grouped
from core.models.chunked_loss import chunked_loss
from core.models.packing import Spans
from core.models.weights import Tensors, Weights


class SharedWeights(Weights):
    """One set of weights for all speakers, with a loss that never holds the full logits."""

    def loss(self, table: Tensor, x: Tensor, labels: Tensor, share: Tensor, spans: Spans) -> Tensor:
        return chunked_loss(x, self.values[table], self.values[table], labels, share, spans)


class SpeakerWeights(Weights):
    """A set of weights for each speaker. Gradients go to `leaves`, by default the values."""

    def __init__(self, values: Tensors, leaves: Tensors | None = None) -> None:
        super().__init__(values)
        self.leaves = leaves or values

    def of(self, speaker: int) -> Weights:
        return Weights({key: stack.detach()[speaker] for key, stack in self.values.items()})

    def trainable(self, speaker: int) -> Weights:
        def own(key: Tensor) -> Tensor:
            value, leaf = self.values[key][speaker], self.leaves[key]
            return value if leaf is self.values[key] else value.detach() + (leaf - leaf.detach())

        return Weights({key: own(key) for key in self.values})

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor) -> Tensor:
        return grouped.lookup(self.values[table], self.leaves[table], ids, owner)

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        return grouped.linear(x, self.values[matrix], self.leaves[matrix], spans)

    def loss(self, table: Tensor, x: Tensor, labels: Tensor, share: Tensor, spans: Spans) -> Tensor:
        return chunked_loss(x, self.values[table], self.leaves[table], labels, share, spans)
