"""The outer update, Eq. 3 to 5: Adam, with sparse steps for the speaker vectors."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from core.learning.config import Config
from core.models.pcm import Model

_WARM_UP = 0.05  # of a run; the rate then falls in a straight line to zero
_BETAS = (0.9, 0.98)


class Optimizer:
    def __init__(self, model: Model, config: Config, lr: float, weight_decay: float) -> None:
        groups: list[dict[str, Any]] = [
            {"params": list(model.transformer.parameters()), "lr": lr, "weight_decay": weight_decay}
        ]
        self._parts: list[torch.optim.Optimizer] = []
        if aggregator := model.aggregator:
            layers = [weight for layer in aggregator.children() for weight in layer.parameters()]
            groups.append({"params": layers, "lr": config.aggregator_lr})
            self._parts.append(torch.optim.SparseAdam([aggregator.vectors], config.vector_lr, _BETAS))
        self._dense = torch.optim.AdamW(groups, betas=_BETAS, weight_decay=0.0, fused=True)
        self._parts.append(self._dense)
        self._rates = [(group, group["lr"]) for part in self._parts for group in part.param_groups]

    def update(self, step: int, steps: int) -> None:
        """Apply the gradients, or raise FloatingPointError and leave the weights as they are."""
        # Each group is clipped alone, so that Eq. 1 can't shrink the conversation model's step.
        for group in self._dense.param_groups:
            if not math.isfinite(torch.nn.utils.clip_grad_norm_(group["params"], 1.0)):
                raise FloatingPointError
        scale = min(1, (step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps))
        for group, peak in self._rates:
            group["lr"] = peak * scale
        for part in self._parts:
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{weight}.{name}": torch.as_tensor(value)
            for number, part in enumerate(self._parts)
            for weight, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        states = [part.state_dict() for part in self._parts]
        for key, tensor in tensors.items():
            number, weight, name = key.split(".")
            value = tensor if tensor.is_floating_point() else int(tensor)  # SparseAdam's count
            states[int(number)]["state"].setdefault(int(weight), {})[name] = value
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
        groups = (group for part in self._parts for group in part.param_groups)  # loading makes new
        self._rates = [(group, peak) for group, (_, peak) in zip(groups, self._rates, strict=True)]
