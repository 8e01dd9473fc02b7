"""The things that a run can minimise. Each finds one rank's part of a step's gradient, in
pieces that fit in memory; the pieces of all ranks add up to that of the batch's mean loss."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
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


def adam(weights: Iterable[Tensor], lr: float, decay: float = 0.0) -> torch.optim.Optimizer:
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
    at_once = "speakers_at_once"
    validations = "validations"
    lr = "lr"
    inner_lr = "inner_lr"

    @staticmethod
    def reads(setting: str) -> bool:
        return not setting.startswith(("lm", "prompt_"))

    def optimizer(self, model: Model) -> Optimizer:
        """Eq. 3 to 5, with Adam. A step touches only the speaker vectors that it used."""
        config, added = self.config, model.backbone.added_weights()
        inherited: list[Tensor] = [w for w in model.backbone.parameters() if w not in set(added)]
        groups = [(inherited, getattr(config, self.lr)), (added, config.added_lr)]
        if model.aggregator:
            *layers, projection = model.aggregator.maps()
            groups += [(layers, config.aggregator_lr), ([projection], config.projection_lr)]
        parts = [adam(weights, rate) for weights, rate in groups if weights]
        if model.aggregator:
            vectors = [model.aggregator.vectors]
            parts.append(torch.optim.SparseAdam(vectors, config.vector_lr, _BETAS))
        return Optimizer(model, parts)

    def add_gradients(self, model: Model, step: int) -> Iterator[float]:
        """Adds a piece to the weights' `.grad`, yields its loss, and so on."""
        config = self.config
        speakers, at_once = getattr(config, self.batch), getattr(config, self.at_once)

        def loss(episodes: list[Episode]) -> Tensor:
            mean: Tensor = self._loss(model, episodes, step) / speakers
            return mean

        slots = range(self.cluster.rank, speakers, self.cluster.size)
        for start in range(0, len(slots), at_once):
            episodes = [
                self.sampler.episode(step, slot, config.negatives, config.cold_share)
                for slot in slots[start : start + at_once]
            ]
            yield lanes.add_gradient(model, loss, episodes, self.dtype)

    def _loss(self, model: Model, episodes: list[Episode], step: int) -> Tensor:
        config = replace(self.config, inner_lr=getattr(self.config, self.inner_lr))
        return fast.meta_loss(model, episodes, config, self.dtype, self._seed(step))

    def _seed(self, step: int) -> int:
        """For dropout. One for each step spares a resumed run from restoring a generator."""
        return hash((self.config.seed, step))


class Supervised(Objective):
    """The very pairs that meta-training sees, without adaptation: a baseline's equal budget."""

    def _loss(self, model: Model, episodes: list[Episode], step: int) -> Tensor:
        groups = [episode.support + episode.query for episode in episodes]
        options = self._options(step)
        if table := model.aggregator:
            speakers = np.array([episode.speaker for episode in episodes])
            options["prefix"] = table.projection(table.lookup(speakers))
        return fast.supervised_loss(model, groups, self.dtype, **options)

    def _options(self, step: int) -> dict[str, Any]:
        return {"dropout": Dropout(self.config.dropout, self._seed(step))}


class Annealed(Supervised):
    """The KL term's weight rises to 1 over half the run, so that a latent gets used at all."""

    def _options(self, step: int) -> dict[str, Any]:
        return super()._options(step) | {"kl_weight": min(1.0, 2 * step / self.config.steps)}


class Rewired(Supervised):
    """For a decoder that has lost the encoder it was pooled with, and so has more to relearn."""

    lr = "context_lr"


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
        return Optimizer(model, [adam([table], rate, decay), Muon(layers, rate, decay, self.dtype)])

    def add_gradients(self, model: Model, step: int) -> Iterator[float]:
        config, cluster = self.config, self.cluster
        pairs = self.sampler.pairs(step, config.pooled_batch)
        mine = pairs[cluster.rank :: cluster.size]
        share = sum(len(p.target) for p in mine) / sum(len(p.target) for p in pairs)
        dropout = Dropout(config.pooled_dropout, self._seed(step))
        loss = fast.supervised_loss(model, [mine], self.dtype, dropout=dropout) * share
        loss.backward()
        yield loss.item()
