"""Algorithm 1 as the paper gives it, one speaker at a time.

Training and evaluation use `fast`, which the tests hold to this file.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from core.data.episodes import Episode
from core.learning.config import Config
from core.learning.task_embedding import episode_task
from core.models.dropout import Dropout
from core.models.packing import Batch, pack
from core.models.pcm import Model, Task, prefix
from core.models.weights import Weights


def inner_loop(model: Model, support: Batch, task: Task | None, config: Config) -> Weights:
    """Eq. 2. Only φ moves: the TA and its h_s stay as they are."""
    # Copies, so that the gradient below is the partial one even where h_s depends on φ.
    phi = {key: value.clone() for key, value in model.phi().items()}
    for _ in range(config.inner_steps):
        loss = model.backbone.loss(Weights(phi), support, prefix(task, Weights(phi)))
        gradients = torch.autograd.grad(loss, list(phi.values()), create_graph=config.second_order)
        phi = {key: phi[key] - config.inner_lr * g for key, g in zip(phi, gradients, strict=True)}
    return Weights(phi)


def meta_loss(model: Model, episodes: Sequence[Episode], config: Config, seed: int = 0) -> Tensor:
    """The outer loop's objective. Its gradient is that of Eq. 3 for φ, and of Eq. 4 and 5."""
    losses = []
    for episode in episodes:
        support, query = pack([episode.support], model.device), pack([episode.query], model.device)
        task, ns_loss = episode_task(model, Weights(model.phi()), support, [episode], config)
        phi_s = inner_loop(model, support, task, config)
        dropout = Dropout(config.dropout, seed)
        query_loss = model.backbone.loss(phi_s, query, prefix(task, phi_s), dropout)
        losses.append(query_loss + config.ns_weight * ns_loss)
    return torch.stack(losses).sum()
