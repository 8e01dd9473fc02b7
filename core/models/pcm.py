"""The personalized conversation model: a Transformer and, if the recipe has one, a TA."""

import torch
from torch import Tensor, nn

from core.models.aggregator import Aggregator
from core.models.transformer import Transformer


class Model(nn.Module):
    def __init__(
        self, backbone: Transformer, aggregator: Aggregator | None, self_embedding: bool
    ):
        super().__init__()
        self.backbone = backbone
        self.aggregator = aggregator
        self.self_embedding = self_embedding  # False is the paper's -SelfEmb: v_s stays zero

    @property
    def device(self) -> torch.device:
        return self.backbone.embedding.device

    def phi(self, dtype: torch.dtype | None = None) -> dict[Tensor, Tensor]:
        """The conversation model's weights: all that the inner loop adapts."""
        return {weight: weight.to(dtype or weight.dtype) for weight in self.backbone.parameters()}

    def prefix(self, h: Tensor | None) -> Tensor | None:
        """What the conversation model is given of h_s."""
        return self.aggregator.projection(h) if self.aggregator and h is not None else None

    def move(self, device: torch.device) -> None:
        """The speaker vectors stay on the CPU, the one device sure to have sparse updates."""
        self.backbone.to(device)
        if self.aggregator:
            for layer in self.aggregator.children():
                layer.to(device)
