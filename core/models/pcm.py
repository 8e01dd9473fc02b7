"""The personalized conversation model: a network on a backbone, and perhaps a TA or a memory."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from core.models.aggregator import Neighbours, SpeakerTable
from core.models.backbone import Backbone
from core.models.memory import MemoryNetworks
from core.models.network import Network
from core.models.sampling import Predictor, Unfinished
from core.models.weights import Inputs, Weights


class Model(nn.Module):
    """A system's modules and parameters. A forward pass takes their values from its `Inputs`."""

    def __init__(
        self,
        backbone: Backbone,
        network: Network,
        aggregator: SpeakerTable | None = None,
        memory: MemoryNetworks | None = None,
        self_embedding: bool = True,
        adapts_ta: bool = False,
        inner_step: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.network = backbone, network
        self.aggregator, self.memory = aggregator, memory
        self.self_embedding = self_embedding  # False is the paper's -SelfEmb: v_s stays zero
        self.adapts_ta = adapts_ta  # True is the paper's "TA as MAML's base"
        self.inner_step = inner_step  # see `parts.Objective`; None is plain gradient descent

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def conversation_weights(self) -> list[Tensor]:
        """The backbone's and the network's parameters: the paper's conversation model, f^CM."""
        return [*self.backbone.parameters(), *self.network.parameters()]

    def adapted_ta(self) -> list[Tensor]:
        """The TA's matrices if the inner loop adapts them too, and else an empty list."""
        return self.aggregator.matrices() if self.aggregator and self.adapts_ta else []

    def phi(self, dtype: torch.dtype | None = None) -> dict[Tensor, Tensor]:
        """Map each parameter that the inner loop adapts (φ) to its value, cast to any `dtype`."""
        weights = self.conversation_weights() + self.adapted_ta()
        return {weight: weight.to(dtype or weight.dtype) for weight in weights}

    def loss(self, inputs: Inputs, kl_weight: float = 1.0) -> Tensor:
        """Each speaker's mean loss per token, summed over the batch's speakers.

        With a latent, and a `kl_weight` of 1, that is the negative evidence lower bound.
        """
        states, kl = self.network(inputs)
        loss = self.backbone.loss(inputs.weights, states, inputs.batch)
        return loss if kl is None else loss + kl_weight * (kl @ inputs.batch.share.to(kl.dtype))

    def logits(self, inputs: Inputs) -> tuple[Tensor, Tensor | float]:
        """The logits for each response token, without padding, and its share of a KL term, or 0."""
        states, kl = self.network(inputs)
        real = inputs.batch.share > 0
        return self.backbone.logits(inputs.weights, states[real]), 0.0 if kl is None else kl[real]

    def predictor(self, inputs: Inputs) -> Predictor:
        """Encode one speaker's queries, and return a function that gives the next tokens' logits.

        The function raises FloatingPointError if they are not finite.
        """
        decode = self.network.prefill(inputs)

        def next_logits(replies: Unfinished) -> Tensor:
            # A head's output is logits already, which its backbone passes on as they are.
            logits = self.backbone.logits(inputs.weights, decode(replies)).float()
            if not logits.sum().isfinite():
                raise FloatingPointError
            return logits

        return next_logits

    def move(self, device: torch.device) -> None:
        """Move the model to a device. Speaker vectors stay on the CPU, which has sparse updates."""
        self.to(device)
        if self.aggregator:
            self.aggregator.vectors.data = self.aggregator.vectors.data.cpu()


@dataclass(frozen=True)
class Task:
    """The task aggregator's inputs for a batch: each speaker's v_s, and their friends' vectors.

    `h` takes weights, as the inner loop may have adapted the aggregator's own matrices.
    """

    aggregator: SpeakerTable
    v: Tensor
    friends: Neighbours

    def h(self, weights: Weights | None = None) -> Tensor:
        """Each speaker's task embedding, h_s = f^AG(v_s, G)."""
        return self.aggregator(self.v, self.friends, weights)


def prefix(task: Task | None, weights: Weights | None = None) -> Tensor | None:
    """Each speaker's h_s, projected as the network's input. None for a model with no TA."""
    return task.aggregator.project(task.h(weights), weights) if task else None
