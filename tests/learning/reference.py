"""Algorithm 1's loss, unrolled for one speaker at a time, and the product's own for comparison."""

from types import SimpleNamespace

import torch

from core.kernels.packing import pack
from core.learning import maml
from core.models.pcm import prefix
from core.models.weights import Dropout, Inputs, Weights, cross_entropy


class TextbookWeights(Weights):
    """Weights whose loss holds all the logits, and is left to autograd."""

    def output_loss(self, table, x, batch):
        losses = cross_entropy(self.linear(table, x), batch.labels)
        return losses @ batch.share.to(losses.dtype)


def fast_loss(model, episodes, config, dtype=None):
    """What `maml.train_step` minimises."""
    step = SimpleNamespace(
        dtype=dtype,
        sample_episodes=lambda: episodes,
        dropout=lambda: Dropout(config.dropout, 0),
        minimize=lambda loss, sampled: loss(sampled),
    )
    return maml.train_step(model, config, step)


def fitted_task(model, episode, config):
    task, support = maml.training_task(model, [episode]), pack([episode.support])
    return task and maml.fit_vector(
        model, model.phi(), support, task, config.fit_step, config.second_order
    )


def inner_loop(model, support, task, config):
    """Eq. 2. Only φ moves: the TA and its h_s stay as they are."""
    # Copies, so that the gradient below is the partial one even where h_s depends on φ.
    phi = {key: value.clone() for key, value in model.phi().items()}
    for _ in range(config.inner_steps):
        loss = model.loss(Inputs(TextbookWeights(phi), support, prefix(task, TextbookWeights(phi))))
        gradients = torch.autograd.grad(loss, list(phi.values()), create_graph=config.second_order)
        phi = {key: phi[key] - config.inner_lr * g for key, g in zip(phi, gradients, strict=True)}
    return TextbookWeights(phi)


def unrolled_loss(model, episodes, config):
    total = 0
    for episode in episodes:
        task = fitted_task(model, episode, config)
        phi_s = inner_loop(model, pack([episode.support]), task, config)
        dropout = Dropout(config.dropout, 0)
        total += model.loss(Inputs(phi_s, pack([episode.query]), prefix(task, phi_s), dropout))
        if task:
            negatives = episode.negatives[None]
            ns_loss = task.aggregator.negative_sampling_loss(task.h(), task.friends, negatives)
            total += config.ns_weight * ns_loss
    return total
