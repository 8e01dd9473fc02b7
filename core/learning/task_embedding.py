"""From a support set and a neighbourhood to the task embedding h_s."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.episodes import Episode
from core.learning.config import Config
from core.models.packing import Batch
from core.models.pcm import Model, Task, prefix
from core.models.weights import Weights


def fit_vector(
    model: Model,
    weights: Weights,
    support: Batch,
    task: Task,
    length: float,
    second_order: bool = False,
) -> Task:
    """f^Emb(s, D_sup): one step of v_s down the support loss, with all else frozen."""
    if not length:
        return task
    probe = task.v.clone().requires_grad_()
    if not second_order:
        weights = type(weights)({key: value.detach() for key, value in weights.values.items()})
    loss = model.backbone.loss(weights, support, prefix(replace(task, v=probe), weights))
    (gradient,) = torch.autograd.grad(loss, probe, create_graph=second_order)
    # A step of fixed length: the gradient's size grows many times over as training goes on.
    return replace(task, v=task.v - length * F.normalize(gradient, dim=1))


def episode_task(
    model: Model, weights: Weights, support: Batch, episodes: Sequence[Episode], config: Config
) -> tuple[Task | None, Tensor | float]:
    """Training speakers' task, and their Eq. 1 loss. A model without a TA has neither."""
    if not (aggregator := model.aggregator):
        return None, 0.0
    around = aggregator.survey([episode.neighbourhood for episode in episodes])
    trained = aggregator.lookup(np.array([episode.speaker for episode in episodes]))
    warm = [[model.self_embedding and not episode.cold] for episode in episodes]
    task = Task(aggregator, trained * trained.new_tensor(warm), around)
    length = config.fit_step * model.self_embedding
    task = fit_vector(model, weights, support, task, length, config.second_order)
    negatives = np.stack([episode.negatives for episode in episodes])
    return task, aggregator.negative_sampling_loss(task.h(), around, negatives)
