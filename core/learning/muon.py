"""Muon (Jordan et al. 2024): momentum, with each matrix's update made orthogonal.

`torch.optim.Muon` always computes in bf16, which is far slower than fp32 on most processors.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in group["params"]:
            average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
            average.lerp_(matrix.grad, 1 - _MOMENTUM)
            update = _orthogonal(matrix.grad.lerp(average, _MOMENTUM).to(self._dtype))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            # This scale gives the update the size of Adam's, so that one rate serves both.
            matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonal(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which take every singular value to about 1."""
    if len(x) > x.shape[1]:
        return _orthogonal(x.T).T
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
