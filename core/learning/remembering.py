"""Objectives for the systems that go past the paper: with a memory, or on a pretrained model."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from core.data.episodes import Episode
from core.data.graph import Neighbourhood
from core.data.memories import Archive
from core.learning.objectives import Objective, adam
from core.learning.optimizer import Optimizer
from core.models.dropout import Dropout
from core.models.memory import Places
from core.models.packing import pack
from core.models.pcm import Model
from core.models.pretrained import Prompted
from core.models.weights import Weights

_MISLED = 0.25  # of episodes, in which some friends are really strangers, or there are none


class Remembered(Objective):
    """The query set's loss, once the support set and the friends' replies have been read."""

    def optimizer(self, model: Model) -> Optimizer:
        assert model.memory
        parts = [adam(model.memory.parameters(), self.config.memory_lr)]
        if self.config.joint_lr:
            parts.append(adam(model.backbone.parameters(), self.config.joint_lr))
        return Optimizer(model, parts)

    def _loss(self, model: Model, episodes: list[Episode], step: int) -> Tensor:
        return torch.stack([self._episode_loss(model, e, step) for e in episodes]).sum()

    def _episode_loss(self, model: Model, episode: Episode, step: int) -> Tensor:
        assert model.memory
        around = self._around(episode, step)
        memories = self._archive.memories(episode.support, around, episode.speaker)
        retrieved = memories.most_like_own(self.config.prompt_replies * model.backbone.pretrained)
        weights = model.backbone.read(Weights(model.phi(self.dtype)), episode.support, retrieved)
        batch = pack([episode.query], model.device, self.dtype)
        # The pooled model knows these pairs half by heart. Heavy dropout makes it as unsure of
        # them as it will be of a newcomer's, or the memory would learn to keep quiet.
        dropout = Dropout(self.config.memory_dropout, self._seed(step))
        real = batch.share > 0
        logits = model.backbone.logits(weights, model.backbone(weights, batch, None, dropout)[real])
        places = Places.along(episode.query)
        loss: Tensor = model.memory(memories).losses(logits, places, batch.labels[real]).mean()
        if isinstance(weights, Prompted) and weights.prompt_loss is not None:
            # The prompt has to be read anyway, and has twice the tokens to learn from.
            return (loss + weights.prompt_loss) / 2
        return loss

    def _around(self, episode: Episode, step: int) -> Neighbourhood:
        """A memory that only ever met friends would never learn to distrust anyone."""
        rng = np.random.default_rng([self.config.seed, 2, step, episode.speaker])
        if rng.random() >= _MISLED:
            return episode.neighbourhood
        corpus, real = self.sampler.tokens.corpus, episode.neighbourhood
        kept = rng.integers(len(real.friends) + 1)
        count = rng.integers(len(real.friends) - kept + 1) + (kept > 0)
        others = rng.integers(len(corpus.training_speakers), size=count)
        added = corpus.graph.around(np.setdiff1d(others, real.friends)).without(episode.speaker)
        friends = np.append(real.friends[:kept], added.friends)
        return replace(real, friends=friends, second=real.second[:kept] + added.second)

    @cached_property
    def _archive(self) -> Archive:
        return Archive(self.sampler.tokens)


class LmMeta(Objective):
    """Algorithm 1, on the budget of a pretrained model."""

    steps = "lm_steps"
    batch = "lm_speakers"
    at_once = "lm_speakers_at_once"
    validations = "lm_validations"
    lr = "lm_meta_lr"
    inner_lr = "lm_inner_lr"

    @staticmethod
    def reads(setting: str) -> bool:
        return True


class LmRemembered(LmMeta, Remembered):
    def optimizer(self, model: Model) -> Optimizer:
        assert model.memory
        lora = adam(model.backbone.parameters(), self.config.lm_lr)
        # The memory comes trained, from the small model, and only has to get used to this one.
        return Optimizer(model, [lora, adam(model.memory.parameters(), self.config.memory_lr / 3)])
