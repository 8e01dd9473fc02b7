"""The weights that a forward pass uses, passed in and never swapped into the module.

Adapted weights are therefore plain values, and any number of threads can share one model.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from core.models.packing import Spans

Tensors = Mapping[Tensor, Tensor]  # from a module's parameter to the value that stands in for it


class Weights:
    """One set of weights for every row, applied in the textbook way."""

    def __init__(self, values: Tensors, bias: Tensor | None = None) -> None:
        self.values = values
        self.bias = bias  # added to the logits

    def of(self, speaker: int) -> "Weights":
        return self

    def trainable(self, speaker: int) -> "Weights":
        """`of`, but gradients flow through it."""
        return self

    def embed(self, table: Tensor, ids: Tensor, owner: Tensor) -> Tensor:
        return F.embedding(ids, self.values[table])

    def linear(self, matrix: Tensor, x: Tensor, spans: Spans = ()) -> Tensor:
        return F.linear(x, self.values[matrix])

    def logits(self, table: Tensor, x: Tensor) -> Tensor:
        logits = self.linear(table, x)
        return logits if self.bias is None else logits + self.bias

    def token_losses(self, table: Tensor, x: Tensor, labels: Tensor) -> Tensor:
        logits = self.logits(table, x)
        precise = torch.promote_types(logits.dtype, torch.float32)
        return F.cross_entropy(logits.to(precise), labels, reduction="none")

    def loss(self, table: Tensor, x: Tensor, labels: Tensor, share: Tensor, spans: Spans) -> Tensor:
        losses = self.token_losses(table, x, labels)
        return losses @ share.to(losses.dtype)
