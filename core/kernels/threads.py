"""Threading helpers: a backward pass split between two threads, and a thread-safe cache."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial, wraps
from threading import Barrier, Lock
from typing import TypeVar

import torch
from torch import Tensor

from core.data.episodes import Episode

T = TypeVar("T")
Loss = Callable[[list[Episode]], Tensor]  # a sum over the episodes

_THREADS = 2


def made_once(size: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`lru_cache`, except that threads which ask for one value wait for the first to make it.

    The decorated function takes positional arguments only.
    """

    def decorate(make: Callable[..., T]) -> Callable[..., T]:
        slots = lru_cache(size)(lambda *arguments: (Lock(), cache(partial(make, *arguments))))
        finding = Lock()

        @wraps(make)
        def get(*arguments: object) -> T:
            with finding:
                making, made = slots(*arguments)
            with making:
                return made()

        get.cache_clear = slots.cache_clear  # type: ignore[attr-defined]
        return get

    return decorate


def backward(
    loss: Loss, episodes: Sequence[Episode], weights: Sequence[Tensor], dtype: torch.dtype
) -> float:
    """Add the gradient of `loss(episodes)` to the weights' `grad`, and return the loss.

    In fp32 on an even number of CPU cores, two threads take half of the episodes each. One
    speaker's products are too small to share between cores: on two, they run about 1.6 times as
    fast as on one. Two halves of a batch, each on cores of its own, lose next to nothing.
    """
    # On a GPU, or in bf16, products are so quick that the threads would queue for Python's lock.
    slow_products = weights[0].is_cpu and dtype != torch.bfloat16
    if not slow_products or torch.get_num_threads() % _THREADS or len(episodes) < _THREADS:
        whole = loss(list(episodes))
        whole.backward()
        return whole.item()

    def work(half: list[Episode]) -> tuple[float, Sequence[Tensor]]:
        part = loss(half)
        return part.item(), torch.autograd.grad(part, weights, materialize_grads=True)

    total = 0.0
    # Added up here, in a fixed order, so that the result does not depend on which ends first.
    for value, gradients in _pool(torch.get_num_threads()).map(work, _balanced(episodes)):
        total += value
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
    return total


def _balanced(episodes: Sequence[Episode]) -> list[list[Episode]]:
    """Split episodes into halves, giving each, longest first, to the half with fewer tokens."""

    def tokens(episode: Episode) -> int:
        # A response's token passes more weights than a query's: the decoder and the output layer.
        return sum(len(e.source) + 2 * len(e.target) for e in episode.support + episode.query)

    halves: list[list[Episode]] = [[] for _ in range(_THREADS)]
    for episode in sorted(episodes, key=tokens, reverse=True):
        min(halves, key=lambda half: sum(map(tokens, half))).append(episode)
    return halves


@cache
def _pool(cores: int) -> ThreadPoolExecutor:
    """Two threads, in each of which torch uses half of the cores."""
    pool, all_started = ThreadPoolExecutor(_THREADS), Barrier(_THREADS)

    def take_a_share(_: int) -> None:
        torch.get_num_threads()  # a thread copies the default on first use, so get that over with
        all_started.wait()
        torch.set_num_threads(cores // _THREADS)

    list(pool.map(take_a_share, range(_THREADS)))
    torch.set_num_threads(cores)  # the threads also changed the default for later ones
    return pool
