"""Deals speakers out between two threads, to find a batch's gradient.

One speaker's products are too small to share between cores: on two, they run about 1.6 times as
fast as on one. Two halves of a batch, each on cores of its own, lose next to nothing.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch
from torch import Tensor

from core.data.episodes import Episode
from core.models.pcm import Model

_LANES = 2


def _worth_it(device: torch.device, dtype: torch.dtype) -> bool:
    """On a GPU, or in bf16, the products are so quick that lanes would queue for Python's lock."""
    slow_products = device.type == "cpu" and dtype != torch.bfloat16
    return slow_products and torch.get_num_threads() % _LANES == 0


def add_gradient(
    model: Model,
    loss: Callable[[list[Episode]], Tensor],
    episodes: Sequence[Episode],
    dtype: torch.dtype,
) -> float:
    """`loss(episodes).backward()`, for a loss that is a sum over episodes. Gives its value."""
    if not _worth_it(model.device, dtype) or len(episodes) < _LANES:
        whole = loss(list(episodes))
        whole.backward()
        return whole.item()

    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def work(share: list[Episode]) -> tuple[float, Sequence[Tensor]]:
        part = loss(share)
        return part.item(), torch.autograd.grad(part, weights)

    total = 0.0
    # Added up here, in a fixed order, so that the result does not depend on which lane ends first.
    for value, gradients in _pool(torch.get_num_threads()).map(work, _deal(episodes)):
        total += value
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
    return total


def _deal(episodes: Sequence[Episode]) -> list[list[Episode]]:
    """Longest first, each to the lane that has the fewest tokens so far."""

    def tokens(episode: Episode) -> int:
        # A response's token passes more weights than a query's: the decoder and the output layer.
        return sum(len(e.source) + 2 * len(e.target) for e in episode.support + episode.query)

    lanes: list[list[Episode]] = [[] for _ in range(_LANES)]
    for episode in sorted(episodes, key=tokens, reverse=True):
        min(lanes, key=lambda lane: sum(map(tokens, lane))).append(episode)
    return lanes


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    pool, all_started = ThreadPoolExecutor(_LANES), Barrier(_LANES)

    def take_a_share(_: int) -> None:
        torch.get_num_threads()  # a thread copies the default on first use, so get that over with
        all_started.wait()
        torch.set_num_threads(threads // _LANES)

    list(pool.map(take_a_share, range(_LANES)))
    torch.set_num_threads(threads)  # the lanes also changed the default for later threads
    return pool
