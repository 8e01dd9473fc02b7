"""From a support set and a neighbourhood to the task embedding h_s."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.episodes import Episode
from core.learning.config import Config
from core.models.aggregator import Surroundings
from core.models.packing import Batch
from core.models.pcm import Model
from core.models.weights import Weights


def task_embedding(
    model: Model,
    weights: Weights,
    support: Batch,
    start: Tensor,
    around: Surroundings,
    fit_step: float,
    second_order: bool = False,
) -> Tensor:
    """f^AG(f^Emb(s, D_sup), G): fit v_s to the support set with all else frozen, then aggregate."""
    assert model.aggregator
    v = start
    if model.self_embedding and fit_step:
        probe = start.clone().requires_grad_()
        if not second_order:
            weights = type(weights)({key: value.detach() for key, value in weights.values.items()})
        prefix = model.prefix(model.aggregator(probe, around))
        loss = model.backbone.loss(weights, support, prefix)
        (gradient,) = torch.autograd.grad(loss, probe, create_graph=second_order)
        # A step of fixed length: the gradient's size grows many times over as training goes on.
        v = start - fit_step * F.normalize(gradient, dim=1)
    h: Tensor = model.aggregator(v, around)
    return h


def episode_embedding(
    model: Model, weights: Weights, support: Batch, episodes: Sequence[Episode], config: Config
) -> tuple[Tensor | None, Tensor | float]:
    """Training speakers' h_s, and their Eq. 1 loss. A model without a TA has neither."""
    if not model.aggregator:
        return None, 0.0
    around = model.aggregator.survey([episode.neighbourhood for episode in episodes])
    trained = model.aggregator.lookup(np.array([episode.speaker for episode in episodes]))
    warm = [[model.self_embedding and not episode.cold] for episode in episodes]
    start = trained * trained.new_tensor(warm)
    h = task_embedding(model, weights, support, start, around, config.fit_step, config.second_order)
    negatives = np.stack([episode.negatives for episode in episodes])
    return h, model.aggregator.negative_sampling_loss(h, around, negatives)
