"""The three things that a run can minimise. Each yields one rank's part of a step's loss, in
pieces that fit in memory; the pieces of all ranks add up to the batch's mean."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from core.data.episodes import Episode, Sampler
from core.learning import fast
from core.learning.cluster import Cluster
from core.learning.config import SHAPE, Config
from core.models.pcm import Model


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

    @property
    def weight_decay(self) -> float:
        return 0.0

    def losses(self, model: Model, step: int) -> Iterator[Tensor]:
        config = self.config
        slots = range(self.cluster.rank, config.speakers, self.cluster.size)
        for start in range(0, len(slots), config.speakers_at_once):
            episodes = [
                self.sampler.episode(step, slot, config.negatives, config.cold_share)
                for slot in slots[start : start + config.speakers_at_once]
            ]
            yield self._loss(model, episodes) / config.speakers

    def _loss(self, model: Model, episodes: list[Episode]) -> Tensor:
        return fast.meta_loss(model, episodes, self.config, self.dtype)


class Supervised(Objective):
    """The very pairs that meta-training sees, without adaptation: the equal budget for baselines."""

    def _loss(self, model: Model, episodes: list[Episode]) -> Tensor:
        return fast.supervised_loss(model, [e.support + e.query for e in episodes], self.dtype)


class Pooled(Objective):
    """Passes over all training pairs, whoever wrote them."""

    steps = "pooled_steps"
    batch = "pooled_batch"
    lr = "pooled_lr"

    @staticmethod
    def reads(setting: str) -> bool:
        # Not the seed: runs that differ in it should still start from one pooled model.
        return setting in ("preset", *SHAPE) or setting.startswith("pooled_")

    @property
    def weight_decay(self) -> float:
        return self.config.pooled_decay

    def losses(self, model: Model, step: int) -> Iterator[Tensor]:
        config, cluster = self.config, self.cluster
        pairs = self.sampler.pairs(step, config.pooled_batch)
        mine = pairs[cluster.rank :: cluster.size]
        share = sum(len(p.target) for p in mine) / sum(len(p.target) for p in pairs)
        # Seeding each step spares a resumed run from having to restore the generator.
        torch.manual_seed(hash((config.seed, step, cluster.rank)))
        yield fast.supervised_loss(model, [mine], self.dtype, config.pooled_dropout) * share
