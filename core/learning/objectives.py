"""The three things that a run can minimise. Each finds one rank's part of a step's gradient, in
pieces that fit in memory; the pieces of all ranks add up to that of the batch's mean loss."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from core.data.episodes import Episode, Sampler
from core.learning import fast, lanes
from core.learning.cluster import Cluster
from core.learning.config import SHAPE, Config
from core.learning.muon import Muon
from core.learning.optimizer import Optimizer
from core.models.dropout import Dropout
from core.models.pcm import Model

_BETAS = (0.9, 0.98)


def _adam(weights: Iterable[Tensor], lr: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, lr, _BETAS, weight_decay=decay, fused=True)


@dataclass(frozen=True)
class Objective:
    """Algorithm 1's outer loop."""

    config: Config
    sampler: Sampler
    cluster: Cluster
    dtype: torch.dtype

    # The names of the settings that it goes by
    steps = "steps"
    batch = "speakers"
    lr = "lr"

    @staticmethod
    def reads(setting: str) -> bool:
        return True

    def optimizer(self, model: Model) -> Optimizer:
        """Eq. 3 to 5, with Adam. A step touches only the speaker vectors that it used."""
        config = self.config
        parts = [_adam(model.backbone.parameters(), config.lr)]
        if aggregator := model.aggregator:
            *layers, projection = aggregator.maps()
            parts += [
                _adam(layers, config.aggregator_lr),
                _adam([projection], config.projection_lr),
            ]
            parts.append(torch.optim.SparseAdam([aggregator.vectors], config.vector_lr, _BETAS))
        return Optimizer(model, parts)

    def add_gradients(self, model: Model, step: int) -> Iterator[float]:
        """Adds a piece to the weights' `.grad`, yields its loss, and so on."""
        config = self.config

        def loss(episodes: list[Episode]) -> Tensor:
            return self._loss(model, episodes, self._seed(step)) / config.speakers

        slots = range(self.cluster.rank, config.speakers, self.cluster.size)
        for start in range(0, len(slots), config.speakers_at_once):
            episodes = [
                self.sampler.episode(step, slot, config.negatives, config.cold_share)
                for slot in slots[start : start + config.speakers_at_once]
            ]
            yield lanes.add_gradient(model, loss, episodes, self.dtype)

    def _loss(self, model: Model, episodes: list[Episode], seed: int) -> Tensor:
        return fast.meta_loss(model, episodes, self.config, self.dtype, seed)

    def _seed(self, step: int) -> int:
        """For dropout. One for each step spares a resumed run from restoring a generator."""
        return hash((self.config.seed, step))


class Supervised(Objective):
    """The very pairs that meta-training sees, without adaptation: a baseline's equal budget."""

    def _loss(self, model: Model, episodes: list[Episode], seed: int) -> Tensor:
        groups = [episode.support + episode.query for episode in episodes]
        return fast.supervised_loss(model, groups, self.dtype, Dropout(self.config.dropout, seed))


class Pooled(Objective):
    """Passes over all training pairs, whoever wrote them."""

    steps = "pooled_steps"
    batch = "pooled_batch"
    lr = "pooled_lr"

    @staticmethod
    def reads(setting: str) -> bool:
        # Not the seed: runs that differ in it should still start from one pooled model.
        return setting in ("preset", *SHAPE) or setting.startswith("pooled_")

    def optimizer(self, model: Model) -> Optimizer:
        rate, decay = self.config.pooled_lr, self.config.pooled_decay
        table = model.backbone.embedding
        layers = (weight for weight in model.backbone.parameters() if weight is not table)
        return Optimizer(
            model, [_adam([table], rate, decay), Muon(layers, rate, decay, self.dtype)]
        )

    def add_gradients(self, model: Model, step: int) -> Iterator[float]:
        config, cluster = self.config, self.cluster
        pairs = self.sampler.pairs(step, config.pooled_batch)
        mine = pairs[cluster.rank :: cluster.size]
        share = sum(len(p.target) for p in mine) / sum(len(p.target) for p in pairs)
        dropout = Dropout(config.pooled_dropout, self._seed(step))
        loss = fast.supervised_loss(model, [mine], self.dtype, dropout) * share
        loss.backward()
        yield loss.item()
