"""One training step as an objective sees it: the data to draw, and how to update the model.

A `Step` hides that a batch may be shared between processes, and split to fit in memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event

import torch

from core.data.episodes import Episode, Sampler
from core.kernels import threads
from core.learning.cluster import Cluster
from core.learning.optimizer import Optimizer
from core.models.pcm import Model
from core.models.weights import Dropout
from core.settings import Config


class Interrupted(Exception):
    """Raised in every process once any is asked to stop, so that none applies the step's update."""


@dataclass(frozen=True)
class Step:
    """One training step, from which an objective draws its data, and to which it gives a loss."""

    model: Model
    config: Config
    sampler: Sampler
    optimizer: Optimizer
    cluster: Cluster
    dtype: torch.dtype
    number: int = 0
    stop: Event = field(default_factory=Event)  # set by Ctrl-C
    logged: dict[str, float] = field(default_factory=dict, init=False)

    def log(self, **values: float) -> None:
        """Log an objective's own values. Each log line has their means since the line before."""
        self.logged.update({name: float(value) for name, value in values.items()})

    def sample_episodes(self) -> list[Episode]:
        """This process's share of the step's episodes."""
        batch = self.config.speakers
        slots = range(self.cluster.rank, batch, self.cluster.size)
        drawn = self.config.negatives, self.config.cold_share, batch
        return [self.sampler.episode(self.number, slot, *drawn) for slot in slots]

    def dropout(self) -> Dropout:
        """The dropout of one forward pass. It is seeded by the step, so resuming needs no state."""
        return Dropout(self.config.dropout, hash((self.config.seed, self.number)))

    def minimize(self, loss: threads.Loss, episodes: Sequence[Episode]) -> float:
        """Take one optimizer step, and give the loss per episode over all processes.

        `loss` is called on a few of the episodes at a time, and returns the sum of their losses.
        """
        batch, at_once, total = self.config.speakers, self.config.speakers_at_once, 0.0
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        for first in range(0, len(episodes), at_once):
            piece = episodes[first : first + at_once]
            total += threads.backward(lambda some: loss(some) / batch, piece, weights, self.dtype)
            if self.stop.is_set():
                break
        return self.update(total)

    def update(self, loss: float) -> float:
        """Sum all processes' gradients, take the optimizer's step, and return the sum of `loss`.

        Raises Interrupted if any process was asked to stop, and FloatingPointError on divergence.
        """
        loss, stopping = self.cluster.sum(loss, self.stop.is_set())
        if stopping:
            raise Interrupted
        if not math.isfinite(loss):
            raise FloatingPointError
        self.cluster.sum_gradients(self.model.parameters())
        self.optimizer.update(self.number, self.config.steps)
        self.model.zero_grad()
        return loss
