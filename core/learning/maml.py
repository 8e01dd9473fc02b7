"""MAML with the task aggregator (the paper's Algorithm 1), for a batch of speakers at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.episodes import Author, Episode
from core.kernels.packing import Batch, pack
from core.learning.step import Step
from core.models.pcm import Model, Task, prefix
from core.models.weights import Inputs, SpeakerWeights, Tensors, Weights
from core.settings import Config


def train_step(model: Model, config: Config, step: Step) -> float:
    """Take one outer-loop step of Algorithm 1, and return its loss. Without a TA, this is PAML."""

    def meta_loss(episodes: list[Episode]) -> Tensor:
        support = pack([episode.support for episode in episodes], model.device, step.dtype)
        query = pack([episode.query for episode in episodes], model.device, step.dtype)
        phi = model.phi(step.dtype)

        task, ns_loss = training_task(model, episodes), torch.zeros(())
        if task:
            # Fit v_s = f^Emb(s, D_sup), and aggregate h_s = f^AG(v_s, G) for Eq. 1.
            task = fit_vector(model, phi, support, task, config.fit_step, config.second_order)
            negatives = np.stack([episode.negatives for episode in episodes])
            ns_loss = task.aggregator.negative_sampling_loss(task.h(), task.friends, negatives)

        # Adapt φ to each speaker's support set (Eq. 2), and test it on their query set.
        phi_s = adapt(model, phi, support, task, config)
        query_loss = model.loss(Inputs(phi_s, query, prefix(task, phi_s), step.dropout()))
        return query_loss + config.ns_weight * ns_loss

    # Sample speakers with their D_sup and D_qu, and update φ, f^AG and v (Eq. 3 to 5).
    episodes = step.sample_episodes()
    return step.minimize(meta_loss, episodes)


def training_task(model: Model, authors: Sequence[Author | Episode]) -> Task | None:
    """Gather some training speakers' v_s and their friends' vectors. None for a model without a TA.

    A speaker marked `cold` gets a newcomer's initial v_s in place of their trained one, and so does
    everyone without `self_embedding`.
    """
    if not (table := model.aggregator):
        return None
    friends = table.gather([author.neighbourhood for author in authors])
    trained = table.lookup(np.array([author.speaker for author in authors]))
    warm = trained.new_tensor([[model.self_embedding and not author.cold] for author in authors])
    return Task(table, warm * trained + (1 - warm) * table.newcomer_start(friends), friends)


def fit_vector(
    model: Model,
    phi: Tensors,
    support: Batch,
    task: Task,
    length: float,
    second_order: bool = False,
) -> Task:
    """The paper's f^Emb: return the task with each v_s moved one step down the support loss.

    The step has the norm `length`, and all else is frozen. Without `self_embedding`, v_s stays.
    """
    if not (length and model.self_embedding):
        return task
    v = task.v.clone().requires_grad_()
    weights = Weights(phi if second_order else _detached(phi))
    loss = model.loss(Inputs(weights, support, prefix(replace(task, v=v), weights)))
    (gradient,) = torch.autograd.grad(loss, v, create_graph=second_order)
    # A step of fixed length: the gradient's size grows many times over as training goes on.
    return replace(task, v=task.v - length * F.normalize(gradient, dim=1))


def adapt(
    model: Model, phi: Tensors, support: Batch, task: Task | None, config: Config
) -> SpeakerWeights:
    """Run the inner loop, and give each speaker's φ_s, with a gradient that leads back to φ."""
    loop = inner_loop(model, phi, support, task, config.inner_lr, config.second_order)
    phi_s = next(islice(loop, config.inner_steps, None))
    if config.second_order or model.inner_step:
        return phi_s
    return SpeakerWeights(phi_s.values, leaves=phi)  # the gradient at φ_s stands for that at φ


def inner_loop(
    model: Model,
    phi: Tensors,
    support: Batch,
    task: Task | None,
    alpha: float,
    second_order: bool = False,
) -> Iterator[SpeakerWeights]:
    """Eq. 2: yield all speakers' weights after 0, 1, 2, ... support-set steps, without end."""
    speakers = len(support.target.spans)
    # With -α folded into the loss, its gradient is the step itself.
    support = replace(support, share=support.share * -alpha)
    if not (second_order or model.inner_step):
        phi = _detached(phi)
    training = any(value.requires_grad for value in phi.values())
    stacks = {key: value.expand(speakers, *value.shape) for key, value in phi.items()}
    # In bf16, a step added to a weight is often rounded away. So the steps are summed separately,
    # starting from the weight's own rounding error, and only their sum is added to the weight.
    moved = {key: (key - value).detach().to(value.dtype) for key, value in phi.items()}
    while True:
        yield SpeakerWeights(stacks)
        with torch.enable_grad():
            inputs = {
                key: stack if second_order else stack.detach().requires_grad_()
                for key, stack in stacks.items()
            }
            weights = SpeakerWeights(inputs)
            loss = model.loss(Inputs(weights, support, prefix(task, weights)))
            steps = torch.autograd.grad(
                loss, list(inputs.values()), create_graph=second_order, materialize_grads=True
            )
        if model.inner_step:
            with torch.set_grad_enabled(training):
                steps = tuple(step.to(support.dtype) for step in model.inner_step(steps))
        taken = dict(zip(inputs, steps, strict=True))
        taken |= {key: taken[key] * model.network.ta_rate for key in model.adapted_ta()}
        moved = {key: step.add_(moved[key]) for key, step in taken.items()}
        stacks = {key: moved[key] + phi[key] for key in phi}


def _detached(phi: Tensors) -> Tensors:
    return {key: value.detach() for key, value in phi.items()}
