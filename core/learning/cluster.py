"""The processes that share a run under torchrun. A lone process is a cluster of one.

The leader (rank 0) alone reads and writes checkpoints, so the machines need no shared disk.
"""

import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from core.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, work: Callable[[], T]) -> T:
        """Run `work` in the leader alone, and give every process its result or its UserError."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return cast(T, outcome[0])

    def sum(self, *numbers: float) -> list[float]:
        """Sum each number over the processes. Blocks until every process has called it."""
        totals = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals)
        return totals.tolist()

    def sum_gradients(self, weights: Iterable[Tensor]) -> None:
        """Sum each weight's gradient over the processes. A sparse one sends only its used rows."""
        if self.size > 1:
            gradients = [weight.grad for weight in weights if weight.requires_grad]
            for transfer in [dist.all_reduce(g, async_op=True) for g in gradients]:
                transfer.wait()


@contextmanager
def join(device: torch.device) -> Iterator[Cluster]:
    """Join torchrun's process group for the `with` block. Without one, yield a cluster of one."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Cluster(device)
        return
    if device.type == "mps":
        raise UserError("torch.distributed does not support MPS. Add --device cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Making an optimizer imports this module, whose default arguments hold any group that exists by
    # then. That group's threads would outlive `destroy_process_group`, and could abort the exit.
    importlib.import_module("torch.distributed.nn")
    # gloo is needed beside NCCL, as the speaker vectors live on the CPU.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Cluster(device, dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
