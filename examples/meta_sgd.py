"""A plug-in: PCM+TA that learns a rate for each weight in its inner loop (Li et al. 2017).

friendshot reproduce --plugin examples/meta_sgd.py --systems pcm-ta pcm-ta-meta-sgd
"""

import torch
from torch import nn

import friendshot


class LearntRates(nn.Module):
    """Meta-SGD's rates, as factors on α. They start at 1, where the inner loop is MAML's.

    A weight's log factor is its own plus its matrix's. One weight's gradient is mostly noise, so
    what a matrix's weights have in common would else take thousands of steps to learn.
    """

    def __init__(self, phi, config):
        super().__init__()
        self.of_weights = nn.ParameterList(torch.zeros_like(matrix) for matrix in phi)
        self.of_matrices = nn.Parameter(torch.zeros(len(self.of_weights)))
        self.lr = config.rates_lr

    def log_factors(self):
        return [own + shared for own, shared in zip(self.of_weights, self.of_matrices, strict=True)]

    def forward(self, steps):
        """`steps` has, for each matrix of φ, every speaker's -α × gradient."""
        return [step * log.exp() for step, log in zip(steps, self.log_factors(), strict=True)]


def train_step(model, config, step):
    """Algorithm 1 as it is. The log also shows how far the rates have moved apart."""
    logs = torch.cat([log.detach().ravel() for log in model.inner_step.log_factors()])
    step.log(mean_rate_factor=logs.exp().mean(), spread_of_log_rates=logs.std())
    return friendshot.MAML.load()(model, config, step)


friendshot.register(
    "pcm-ta-meta-sgd",
    "PCM+TA with Meta-SGD",
    "PCM+TA with a learnt inner rate for each weight.",
    like="pcm-ta",
    objective=friendshot.Objective(
        "meta-sgd",
        train_step,
        [*friendshot.MAML.settings, friendshot.Setting("rates_lr", 0.015, "for the rates' logs")],
        inner_step=LearntRates,
    ),
)
