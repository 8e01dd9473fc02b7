"""The weights that a forward pass uses, passed in and never swapped into the module.

Adapted weights are therefore plain values, and any number of threads can share one model.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.kernels import grouped
from core.kernels.chunked_loss import chunked_loss
from core.kernels.packing import Batch, Spans

Tensors = Mapping[Tensor, Tensor]  # from a module's parameter to the value that stands in for it


def matrix(rng: torch.Generator, outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    """A new weight. Every weight of every model is a matrix."""
    return nn.Parameter(torch.randn(outputs, inputs, generator=rng) * gain * inputs**-0.5)


def norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


class Extension(nn.Module):
    """Matrices that the plain pooled networks lack. They learn at a rate of their own."""

    def __init__(self, **matrices: nn.Parameter) -> None:
        super().__init__()
        for name, weight in matrices.items():
            self.register_parameter(name, weight)

    def __getitem__(self, name: str) -> Tensor:
        return self.get_parameter(name)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each row's loss, in at least single precision."""
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.cross_entropy(precise, labels, reduction="none")


class Weights:
    """One set of weights for every row, applied in the textbook way."""

    def __init__(self, values: Tensors) -> None:
        self.values = values

    def of(self, speaker: int) -> "Weights":
        """The weights of one of a batch's speakers, cut off from the gradient."""
        return self

    def trainable(self, speaker: int) -> "Weights":
        """`of`, but gradients flow through it."""
        return self

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor | None) -> Tensor:
        return F.embedding(ids, self.values[table])

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        return F.linear(x, self.values[matrix])

    def output_loss(self, table: Tensor, x: Tensor, batch: Batch) -> Tensor:
        """The batch's loss, where the logits are `x` times the table."""
        losses = cross_entropy(self.linear(table, x), batch.labels)
        return losses @ batch.share.to(losses.dtype)


class SharedWeights(Weights):
    """The same, with a loss that never holds the full logits."""

    def output_loss(self, table: Tensor, x: Tensor, batch: Batch) -> Tensor:
        value = self.values[table]
        return chunked_loss(x, value, value, batch.labels, batch.share, batch.target.spans)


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

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor | None) -> Tensor:
        assert owner is not None
        return grouped.lookup(self.values[table], self.leaves[table], ids, owner)

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        return grouped.linear(x, self.values[matrix], self.leaves[matrix], spans)

    def output_loss(self, table: Tensor, x: Tensor, batch: Batch) -> Tensor:
        stack, leaf = self.values[table], self.leaves[table]
        return chunked_loss(x, stack, leaf, batch.labels, batch.share, batch.target.spans)
