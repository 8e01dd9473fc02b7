"""The personalized conversation model: a backbone and, as the recipe says, a TA or a memory."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from core.models.aggregator import SpeakerTable, Surroundings
from core.models.backbone import Backbone
from core.models.memory import MemoryHead
from core.models.weights import Weights


class Model(nn.Module):
    def __init__(
        self,
        backbone: Backbone,
        aggregator: SpeakerTable | None,
        self_embedding: bool,
        adapts_ta: bool,
        memory: MemoryHead | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.aggregator = aggregator
        self.memory = memory
        self.self_embedding = self_embedding  # False is the paper's -SelfEmb: v_s stays zero
        self.adapts_ta = adapts_ta  # True is the paper's "TA as MAML's base"

    @property
    def device(self) -> torch.device:
        return next(self.backbone.parameters()).device

    def phi(self, dtype: torch.dtype | None = None) -> dict[Tensor, Tensor]:
        """All that the inner loop adapts: as a rule, the conversation model's weights."""
        maps = self.aggregator.maps() if self.aggregator and self.adapts_ta else []
        weights = [*self.backbone.parameters(), *maps]
        return {weight: weight.to(dtype or weight.dtype) for weight in weights}

    def move(self, device: torch.device) -> None:
        """The speaker vectors stay on the CPU, the one device sure to have sparse updates."""
        self.backbone.to(device)
        if self.memory:
            self.memory.to(device)
        if self.aggregator:
            for layer in self.aggregator.children():
                layer.to(device)


@dataclass(frozen=True)
class Task:
    """What the TA knows of a batch's speakers. It takes weights, as φ may include the TA's maps."""

    aggregator: SpeakerTable
    v: Tensor
    around: Surroundings

    def h(self, weights: Weights | None = None) -> Tensor:
        h: Tensor = self.aggregator(self.v, self.around, weights)
        return h


def prefix(task: Task | None, weights: Weights) -> Tensor | None:
    """What the conversation model is given of h_s."""
    return task.aggregator.projection(task.h(weights), weights) if task else None
