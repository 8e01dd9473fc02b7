"""Applies a step's gradients: which weights move by which rule, clipping, and the schedule."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from core.models.pcm import Model
from core.models.weights import Extension
from core.settings import Config

_WARM_UP = 0.05  # of a run; the learning rate then falls in a straight line to zero
_BETAS = (0.9, 0.98)  # Adam's, as in Vaswani et al.
_MOMENTUM = 0.95  # Muon's


class Optimizer:
    """Several of torch's optimizers, each for some of a model's weights, on one schedule."""

    def __init__(self, model: Model, parts: Sequence[torch.optim.Optimizer]) -> None:
        self._parts = parts
        # These are clipped apart, so that Eq. 1 can't shrink the conversation model's step.
        self._clipped: list[list[Tensor]] = [model.conversation_weights()]
        if model.aggregator:
            self._clipped.append(model.aggregator.matrices())
        if model.memory:
            self._clipped.append(list(model.memory.parameters()))
        if model.inner_step:
            self._clipped.append(list(model.inner_step.parameters()))

    def update(self, step: int, steps: int) -> None:
        """Clip the gradients, and apply them at the learning rate for `step` of `steps`.

        If their norm is not finite, raises FloatingPointError and leaves the weights as they are.
        """
        for weights in self._clipped:
            if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, 1.0)):
                raise FloatingPointError
        scale = min(1, (step + 1) / (_WARM_UP * steps), (steps - step) / ((1 - _WARM_UP) * steps))
        for part in self._parts:
            part.param_groups[0]["lr"] = part.defaults["lr"] * scale
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        """The optimizers' state as named tensors, which `restore` takes back."""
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


def for_episodes(model: Model, config: Config, dtype: torch.dtype, muon: bool = False) -> Optimizer:
    """The optimizer of Eq. 3 to 5: Adam, which is sparse for the speaker vectors.

    With `muon`, Muon updates the conversation model but for its `Extension`s. From random weights,
    that takes far fewer steps.
    """
    extensions = (part for part in model.network.modules() if isinstance(part, Extension))
    added: list[Tensor] = [weight for part in extensions for weight in part.parameters()]
    inherited = [w for w in model.conversation_weights() if w.requires_grad and w not in set(added)]
    groups = [(inherited, config.lr), (added, config.added_lr)]
    if model.memory:
        groups.append((list(model.memory.parameters()), config.memory_lr))
    if model.aggregator:
        *layers, projection = model.aggregator.matrices()
        groups += [(layers, config.aggregator_lr), ([projection], config.projection_lr)]
    if model.inner_step:
        groups.append((list(model.inner_step.parameters()), cast(float, model.inner_step.lr)))
    parts = [_adam(weights, rate) for weights, rate in groups if weights]
    if muon:
        parts[:1] = _muon(inherited, config.lr, 0.0, dtype)
    if model.aggregator and model.aggregator.vectors.requires_grad:
        parts.append(SparseAdamW(model.aggregator.vectors, config.vector_lr))
    return Optimizer(model, parts)


def for_pretraining(model: Model, config: Config, dtype: torch.dtype) -> Optimizer:
    """The optimizer of pretraining: Muon for the layers, and AdamW for the embedding tables."""
    rate, decay = config.lr, config.pooled_decay
    layers: list[Tensor] = list(model.network.parameters())
    layers += model.aggregator.matrices() if model.aggregator else []
    parts = [_adam(model.backbone.parameters(), rate, decay), *_muon(layers, rate, decay, dtype)]
    if model.aggregator:
        rate, decay = config.vector_lr, config.start_vector_decay
        parts.append(SparseAdamW(model.aggregator.vectors, rate, decay))
    return Optimizer(model, parts)


def _adam(weights: Iterable[Tensor], lr: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, lr, _BETAS, weight_decay=decay, fused=True)


def _muon(
    weights: Sequence[Tensor], lr: float, decay: float, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Muon for the matrices, and AdamW for any other weights, such as a plug-in's biases."""
    matrices, others = ([w for w in weights if (w.ndim == 2) == flag] for flag in (True, False))
    return [Muon(matrices, lr, decay, dtype), *([_adam(others, lr)] if others else [])]


class SparseAdamW(torch.optim.SparseAdam):
    """AdamW for one table. Only the rows that a step touched move, and only they decay."""

    def __init__(self, table: Tensor, lr: float, decay: float = 0.0) -> None:
        super().__init__([table], lr, _BETAS)
        self._decay = decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (table,) = group["params"]
        table.grad = table.grad.coalesce()
        table[table.grad.indices()[0]] *= 1 - group["lr"] * self._decay
        super().step()


class Muon(torch.optim.Optimizer):
    """The Muon optimizer (Jordan et al. 2024): momentum, with each matrix's update orthogonalised.

    `torch.optim.Muon` always computes in bf16, which is far slower than fp32 on most processors.
    """

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
            average.lerp_(matrix.grad, 1 - _MOMENTUM)
            update = _orthogonal(matrix.grad.lerp(average, _MOMENTUM).to(self._dtype))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            # This scale gives the update the size of Adam's, so that one learning rate serves both.
            matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonal(x: Tensor) -> Tensor:
    """Take a matrix's singular values to about 1, by five Newton-Schulz steps."""
    if len(x) > x.shape[1]:
        return _orthogonal(x.T).T
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
