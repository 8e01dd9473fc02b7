"""Training steps without an inner loop. Each updates the model, and gives the batch's loss."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from core.data.episodes import Episode
from core.data.graph import Neighbourhood
from core.kernels.packing import pack
from core.learning.maml import training_task
from core.learning.step import Step
from core.models.lora import Prompted
from core.models.memory import Positions
from core.models.pcm import Model, prefix
from core.models.weights import Inputs, Weights, cross_entropy
from core.settings import Config

_MISLED = 0.25  # the share of a memory's episodes that drop friends, or swap them for strangers


def pretraining_step(model: Model, config: Config, step: Step) -> float:
    """One pretraining step, on any speakers' pairs, each with its author's h_s if there is a TA.

    A model that first meets h_s after it has memorised its pairs never learns to use it.
    """
    size = config.speakers
    if model.aggregator:
        pairs, authors = step.sampler.authored(
            step.number, size, config.negatives, config.cold_share
        )
    else:
        pairs, authors = step.sampler.pairs(step.number, size), []
    local = slice(step.cluster.rank, None, step.cluster.size)
    share = sum(len(pair.target) for pair in pairs[local]) / sum(len(pair.target) for pair in pairs)

    batch = pack([pairs[local]], model.device, step.dtype)
    task = training_task(model, authors[local])
    h = task.h() if task else None
    speaker = task.aggregator.project(h) if task and h is not None else None
    inputs = Inputs(Weights(model.phi(step.dtype)), batch, speaker, step.dropout())
    loss = share * model.loss(inputs, _kl_weight(config, step))
    if task and h is not None and config.ns_weight:
        negatives = np.stack([author.negatives for author in authors[local]])
        ns_loss = task.aggregator.negative_sampling_loss(h, task.friends, negatives)
        loss = loss + config.ns_weight * ns_loss / len(pairs)
    loss.backward()
    return step.update(loss.item())


def episode_step(model: Model, config: Config, step: Step) -> float:
    """One supervised step on the support and query sets of MAML's episodes, with no inner loop."""
    kl_weight = 1.0 if config.from_pooled else _kl_weight(config, step)

    def loss(episodes: list[Episode]) -> Tensor:
        batch = pack([e.support + e.query for e in episodes], model.device, step.dtype)
        weights, task = Weights(model.phi(step.dtype)), training_task(model, episodes)
        return model.loss(Inputs(weights, batch, prefix(task), step.dropout()), kl_weight)

    return step.minimize(loss, step.sample_episodes())


def memory_step(model: Model, config: Config, step: Step) -> float:
    """One step of a memory model: predict the query set from own and friends' messages."""

    def loss(episode: Episode) -> Tensor:
        assert model.memory
        friends = _misled(episode, step)
        memories = step.sampler.archive.memories(episode.support, friends, episode.speaker)
        retrieved = memories.most_like_own(model.network.prompt_replies)
        weights = Weights(model.phi(step.dtype))
        weights = model.network.read_prompt(weights, episode.support, retrieved)
        batch = pack([episode.query], model.device, step.dtype)
        logits, _ = model.logits(Inputs(weights, batch, dropout=step.dropout()))
        labels, positions = batch.labels[batch.share > 0], Positions.along(episode.query)
        mean = model.memory(memories).losses(logits, positions, labels).mean()
        if not (isinstance(weights, Prompted) and len(weights.labels)):
            return mean
        # The prompt has to be prefilled anyway, and has twice the tokens to learn from.
        prompt = cross_entropy(weights.logits, weights.labels)
        return (mean + prompt.mean()) / 2

    episodes = step.sample_episodes()
    return step.minimize(lambda some: torch.stack(list(map(loss, some))).sum(), episodes)


def _kl_weight(config: Config, step: Step) -> float:
    """The weight of a latent's KL term, which rises to 1 over half the run so that it gets used."""
    return min(1.0, 2 * step.number / config.steps)


def _misled(episode: Episode, step: Step) -> Neighbourhood:
    """The episode's friends, some at times dropped or replaced by strangers, to teach distrust."""
    rng = np.random.default_rng([step.config.seed, 2, step.number, episode.speaker])
    if rng.random() >= _MISLED:
        return episode.neighbourhood
    corpus, real = step.sampler.tokens.corpus, episode.neighbourhood
    kept = rng.integers(len(real.friends) + 1)
    count = rng.integers(len(real.friends) - kept + 1) + (kept > 0)
    others = rng.integers(len(corpus.training_speakers), size=count)
    added = corpus.graph.around(np.setdiff1d(others, real.friends)).without(episode.speaker)
    friends = np.append(real.friends[:kept], added.friends)
    return replace(real, friends=friends, second=real.second[:kept] + added.second)
