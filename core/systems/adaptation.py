"""The ways to adapt a model to a batch of newcomers, given their support sets.

Each function yields a list with every newcomer's state: once before any gradient step, and once
after each. One that takes steps never ends, so the caller decides how many to take.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from core.data.graph import Neighbourhood
from core.data.memories import Memories
from core.data.tokenizer import Example
from core.kernels.packing import Batch, pack
from core.learning import maml, speaker_vectors
from core.models.pcm import Model, Task, prefix
from core.models.weights import Tensors, Weights
from core.settings import Config


@dataclass(frozen=True)
class Evidence:
    """A newcomer as a model takes them: the tokenized support set, and friends by their numbers."""

    support: list[Example]
    neighbourhood: Neighbourhood
    memories: Memories | None  # the messages for a memory, if the model has one


@dataclass(frozen=True)
class Adapted:
    """A model's state for one newcomer."""

    weights: Weights
    h: Tensor | None = None  # [1, width]: the task embedding
    prefix: Tensor | None = None  # h after its projection, as the network is given it


Steps = Iterator[list[Adapted]]


def nothing(
    model: Model, config: Config, phi: Tensors, newcomers: Sequence[Evidence], alpha: float
) -> Steps:
    """Leave the model as it is. If it has speaker vectors, h_s comes from the friends alone."""
    yield _states(Weights(phi), _task(model, newcomers), len(newcomers))


def fine_tune(
    model: Model, config: Config, phi: Tensors, newcomers: Sequence[Evidence], alpha: float
) -> Steps:
    """The paper's test-time adaptation: fit any v_s, aggregate, and take gradient steps on φ."""
    support, task = _support(phi, newcomers), _task(model, newcomers)
    if task:
        task = maml.fit_vector(model, phi, support, task, config.fit_step)
    for weights in maml.inner_loop(model, phi, support, task, alpha):
        yield _states(weights, task, len(newcomers))


def tune_vector(
    model: Model, config: Config, phi: Tensors, newcomers: Sequence[Evidence], alpha: float
) -> Steps:
    """Take gradient steps on the speaker's vector v_s alone, starting from their friends' mean."""
    support, task = _support(phi, newcomers), _task(model, newcomers)
    assert task
    while True:
        yield _states(Weights(phi), task, len(newcomers))
        task = maml.fit_vector(model, phi, support, task, alpha * speaker_vectors.LENGTH)


@torch.no_grad()
def read(
    model: Model, config: Config, phi: Tensors, newcomers: Sequence[Evidence], alpha: float
) -> Steps:
    """Adapt with no gradient step: prefill the support set as a prompt, or leave it to a memory."""

    def prompted(newcomer: Evidence) -> Adapted:
        memories, wanted = newcomer.memories, model.network.prompt_replies
        retrieved = memories.most_like_own(wanted) if memories else []
        return Adapted(model.network.read_prompt(Weights(phi), newcomer.support, retrieved))

    yield list(map(prompted, newcomers))


def _support(phi: Tensors, newcomers: Sequence[Evidence]) -> Batch:
    like = next(iter(phi.values()))
    return pack([newcomer.support for newcomer in newcomers], like.device, like.dtype)


@torch.no_grad()
def _task(model: Model, newcomers: Sequence[Evidence]) -> Task | None:
    """The newcomers' initial v_s and their friends' vectors, or None without speaker vectors."""
    if not (table := model.aggregator):
        return None
    friends = table.gather([newcomer.neighbourhood for newcomer in newcomers])
    return Task(table, table.newcomer_start(friends), friends)


@torch.no_grad()
def _states(weights: Weights, task: Task | None, count: int) -> list[Adapted]:
    """Split a batch's weights and task embeddings into a state for each of `count` newcomers."""
    given = prefix(task, weights)
    if not task or given is None:
        return [Adapted(weights.of(n)) for n in range(count)]
    h = task.h(weights)
    return [Adapted(weights.of(n), h[n : n + 1], given[n : n + 1]) for n in range(count)]
