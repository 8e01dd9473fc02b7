"""Quicker stand-ins for a frozen model's attention and linear layers, for bf16 on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface


def speed_up(model: Any) -> None:
    if model.config._attn_implementation == "sdpa":  # so its attention is of the plain kind
        AttentionInterface.register("grouped", _attend)
        model.set_attn_implementation("grouped")
    for module in list(model.modules()):
        if type(module) is nn.Linear:
            _pack(module)


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    scaling: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    """Heads that share keys go through one product, where the library would copy the keys."""
    _batch, heads, rows, width = query.shape
    grouped = (query[0] * (scaling or width**-0.5)).reshape(key.shape[1], -1, width)
    scores = (grouped @ key[0].mT).view(heads, rows, -1).add_(mask[0])
    mixed = scores.softmax(-1).view(*grouped.shape[:2], -1) @ value[0]
    return mixed.view(1, heads, rows, -1).transpose(1, 2).contiguous(), None


def _pack(layer: nn.Linear) -> None:
    """oneDNN would else lay the weights out anew in each call, which is half of a small one."""
    plain, ops = layer.forward, torch.ops.mkldnn
    packed = ops._reorder_linear_weight(layer.weight.detach(), 32)

    def forward(x: Tensor) -> Tensor:
        if x.requires_grad:  # the packed product has no derivative
            return plain(x)
        product: Tensor = ops._linear_pointwise(x, packed, layer.bias, "none", [], "")
        return product

    layer.forward = forward  # type: ignore[assignment, method-assign]
