"""Algorithm 1 for a whole batch of speakers at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from core.data.episodes import Episode
from core.data.tokenizer import Example
from core.learning.config import Config
from core.learning.task_embedding import episode_task
from core.models.batched import SharedWeights, SpeakerWeights
from core.models.dropout import Dropout
from core.models.packing import Batch, pack
from core.models.pcm import Model, Task, prefix
from core.models.weights import Tensors


def inner_loop(
    model: Model,
    phi: Tensors,
    support: Batch,
    task: Task | None,
    alpha: float,
    second_order: bool = False,
) -> Iterator[SpeakerWeights]:
    """Eq. 2: every speaker's weights after 0, 1, 2, ... steps, for as long as it is asked."""
    speakers = len(support.target.spans)
    # With -α folded into the loss, its gradient is the step itself.
    support = replace(support, share=support.share * -alpha)
    if not second_order:
        phi = {key: value.detach() for key, value in phi.items()}
    stacks = {key: value.expand(speakers, -1, -1) for key, value in phi.items()}
    # A step is often smaller than bf16 can show beside a weight. So steps add up apart from the
    # weights, on top of what rounding took from them, and the sum is rounded once.
    moved = {key: (key - value).detach().to(value.dtype) for key, value in phi.items()}
    while True:
        yield SpeakerWeights(stacks)
        with torch.enable_grad():
            inputs = {
                key: stack if second_order else stack.detach().requires_grad_()
                for key, stack in stacks.items()
            }
            weights = SpeakerWeights(inputs)
            loss = model.backbone.loss(weights, support, prefix(task, weights))
            steps = torch.autograd.grad(loss, list(inputs.values()), create_graph=second_order)
        moved = {key: step.add_(moved[key]) for key, step in zip(inputs, steps, strict=True)}
        stacks = {key: moved[key] + phi[key] for key in phi}


def meta_loss(
    model: Model,
    episodes: Sequence[Episode],
    config: Config,
    dtype: torch.dtype | None = None,
    seed: int = 0,
) -> Tensor:
    """The same as `reference.meta_loss`."""
    support = pack([episode.support for episode in episodes], model.device, dtype)
    query = pack([episode.query for episode in episodes], model.device, dtype)
    phi = model.phi(dtype)
    task, ns_loss = episode_task(model, SharedWeights(phi), support, episodes, config)
    steps = inner_loop(model, phi, support, task, config.inner_lr, config.second_order)
    adapted = next(islice(steps, config.inner_steps, None))
    del steps  # frees the inner loop's own copy of every speaker's step
    if not config.second_order:
        adapted = SpeakerWeights(adapted.values, leaves=phi)
    dropout = Dropout(config.dropout, seed)
    query_loss = model.backbone.loss(adapted, query, prefix(task, adapted), dropout)
    return query_loss + config.ns_weight * ns_loss


def supervised_loss(
    model: Model,
    groups: Sequence[Sequence[Example]],
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """No adaptation: the sum of each group's mean loss. `options` go to the backbone's `loss`."""
    batch = pack(groups, model.device, dtype)
    return model.backbone.loss(SharedWeights(model.phi(dtype)), batch, **options)
