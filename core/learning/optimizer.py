"""Applies a step's gradients: clipping, the rate's schedule, and the state that resuming needs."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from core.models.pcm import Model

_WARM_UP = 0.05  # of a run; the rate then falls in a straight line to zero


class Optimizer:
    """Each of `parts` updates some of the model's weights, as one parameter group."""

    def __init__(self, model: Model, parts: Sequence[torch.optim.Optimizer]) -> None:
        self._parts = parts
        # These are clipped apart, so that Eq. 1 can't shrink the conversation model's step.
        self._clipped: list[list[Tensor]] = [list(model.backbone.parameters())]
        if model.aggregator:
            self._clipped.append(model.aggregator.maps())
        if model.memory:
            self._clipped.append(list(model.memory.parameters()))

    def update(self, step: int, steps: int) -> None:
        """Apply the gradients, or raise FloatingPointError and leave the weights as they are."""
        for weights in self._clipped:
            if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, 1.0)):
                raise FloatingPointError
        scale = min(1, (step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps))
        for part in self._parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * scale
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
