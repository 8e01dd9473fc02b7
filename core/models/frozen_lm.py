"""The language model with slots for LoRA weights, reading several texts as one sequence."""

import warnings
from collections.abc import Mapping
from contextvars import ContextVar
from copy import deepcopy
from functools import cache, lru_cache, partial
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear as LoraLinear
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import AutoModelForCausalLM, DynamicCache

from core import download
from core.errors import UserError
from core.kernels.device import pick_dtype
from core.kernels.lm_kernels import speed_up
from core.models import causal_lm

Past = tuple[tuple[Tensor, Tensor], ...]  # the KV cache: each layer's keys and values
_LORA: ContextVar[Mapping[str, Tensor]] = ContextVar("lora")  # each thread's own
_SCALE = 2  # LoRA's α over its rank, as is usual


def _adapted(base: Any, down: str, up: str, x: Tensor) -> Tensor:
    """A LoRA layer with the caller's weights. peft's own would need them swapped in, and a lock."""
    lora, rows = _LORA.get(), x.flatten(0, -2)
    y: Tensor = base.forward(rows)
    if lora:
        y = torch.addmm(y, rows @ lora[down].T, lora[up].T, alpha=_SCALE)
    return y.reshape(*x.shape[:-1], -1)


class FrozenLm:
    """It has slots for LoRA weights, which each call fills with its own."""

    def __init__(self, module: Any, rank: int) -> None:
        self.size: int = module.num_parameters()
        text = module.config.get_text_config()
        self.context: int = getattr(text, "max_position_embeddings", 2**31)
        self.embed = module.get_input_embeddings()
        self.table: Tensor = self.embed.weight
        self._window: int | None = getattr(text, "sliding_window", None)
        self._mixed_layers = hasattr(text, "layer_types")  # else the window holds for all of them
        lora = LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules="all-linear")
        with warnings.catch_warnings(action="ignore"):  # of GPT-2's transposed layers
            self._module = inject_adapter_in_model(lora, module).requires_grad_(False).eval()
        self.slots = {n: w.shape for n, w in self._module.named_parameters() if "lora_" in n}
        for name, layer in self._module.named_modules():
            if isinstance(layer, LoraLinear):
                down, up = (f"{name}.lora_{side}.default.weight" for side in "AB")
                layer.forward = partial(_adapted, layer.base_layer, down, up)
            elif isinstance(layer, LoraLayer):  # the experts of a mixture, whose slots stay idle
                layer.forward = layer.base_layer.forward

    def __call__(
        self,
        lora: Mapping[str, Tensor],
        past: Past,
        inputs: Tensor,
        positions: Tensor,
        visible: Tensor,
        wanted: Tensor,
    ) -> tuple[Tensor, Past]:
        """The logits at the `wanted` rows of `inputs`, which are embeddings, and the longer past.

        `visible` is [inputs, past and inputs]. The past that is passed in stays as it is.
        """
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        arguments = {
            "inputs_embeds": inputs[None],
            "position_ids": positions[None],
            "attention_mask": self._masks(visible, inputs.dtype),
            "cache": cache,
            "use_cache": True,
            "logits_to_keep": wanted,
        }
        lent = _LORA.set(lora)
        try:
            output = self._module(**arguments)
        finally:
            _LORA.reset(lent)
        layers: Any = cache.layers
        return output.logits[0], tuple((layer.keys, layer.values) for layer in layers)

    def _masks(self, visible: Tensor, dtype: torch.dtype) -> Tensor | dict[str, Tensor]:
        """`transformers` uses a mask as it is given, and so leaves any sliding window to us."""
        if not self._window:
            return _additive(visible, dtype)
        near = visible & (visible.flip(1).cumsum(1).flip(1) <= self._window)
        if not self._mixed_layers:
            return _additive(near, dtype)
        masks = {"full_attention": visible, "sliding_attention": near}
        return {kind: _additive(mask, dtype) for kind, mask in masks.items()}


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    mask = torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, torch.finfo(dtype).min)
    return mask[None, None]


@cache
def shapes(model: str, rank: int) -> FrozenLm:
    """Its shapes, without its weights."""
    download.require_usable(model, lora=True)
    configuration = download.configuration(model, download.folder(model))
    try:
        with causal_lm.LOADING, torch.device("meta"):
            module = AutoModelForCausalLM.from_config(configuration)
    except (OSError, ValueError) as error:
        raise UserError(f"{model} is not a causal language model. Choose another.") from error
    return FrozenLm(module, rank)


def load(model: str, rank: int, dtype: torch.dtype, device: torch.device) -> FrozenLm:
    with causal_lm.LOADING:
        return _load(model, rank, dtype, device)


@lru_cache(2)
@torch.inference_mode(False)
def _load(model: str, rank: int, dtype: torch.dtype, device: torch.device) -> FrozenLm:
    shared = causal_lm.load(model, dtype, device).module
    module = deepcopy(shared, {id(weight): weight for weight in shared.parameters()})
    if device.type == "cpu" and dtype == pick_dtype("auto", device) == torch.bfloat16:
        speed_up(module)
    return FrozenLm(module, rank)
