"""Algorithm 1 for a whole batch of speakers at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from core.data.episodes import Episode
from core.data.tokenizer import Example
from core.learning.config import Config
from core.learning.task_embedding import episode_embedding
from core.models.batched import SharedWeights, SpeakerWeights
from core.models.dropout import Dropout
from core.models.packing import Batch, pack
from core.models.pcm import Model
from core.models.weights import Tensors


def inner_loop(
    model: Model,
    phi: Tensors,
    support: Batch,
    prefix: Tensor | None,
    alpha: float,
    second_order: bool = False,
) -> Iterator[SpeakerWeights]:
    """Eq. 2: every speaker's weights after 0, 1, 2, ... steps, for as long as it is asked."""
    speakers = len(support.target.spans)
    # With -α folded into the loss, its gradient is the step itself.
    support = replace(support, share=support.share * -alpha)
    if not second_order:
        phi = {key: value.detach() for key, value in phi.items()}
        prefix = None if prefix is None else prefix.detach()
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
            loss = model.backbone.loss(SpeakerWeights(inputs), support, prefix)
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
    h, ns_loss = episode_embedding(model, SharedWeights(phi), support, episodes, config)
    prefix = model.prefix(h)
    steps = inner_loop(model, phi, support, prefix, config.inner_lr, config.second_order)
    adapted = next(islice(steps, config.inner_steps, None))
    del steps  # frees the inner loop's own copy of every speaker's step
    if not config.second_order:
        adapted = SpeakerWeights(adapted.values, leaves=phi)
    query_loss = model.backbone.loss(adapted, query, prefix, Dropout(config.dropout, seed))
    return query_loss + config.ns_weight * ns_loss


def supervised_loss(
    model: Model,
    groups: Sequence[Sequence[Example]],
    dtype: torch.dtype | None = None,
    dropout: Dropout | None = None,
) -> Tensor:
    """No adaptation: the sum of each group's mean loss under the shared weights."""
    batch = pack(groups, model.device, dtype)
    return model.backbone.loss(SharedWeights(model.phi(dtype)), batch, dropout=dropout)
