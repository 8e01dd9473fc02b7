"""Llama's decoding step in a few tensor operations, for a CPU.

Writing a token reads every weight once, so it is as quick as the weights are small. In
`transformers`, Python takes as long again. Shapes: L layers, B texts, H heads, T tokens, D width.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Linear = Callable[[Tensor], Tensor]  # fp32 rows to fp32 rows


def fits(model: Any) -> bool:
    config = model.config
    plain = config.model_type == "llama" and config.hidden_act == "silu"
    return plain and not (config.attention_bias or config.mlp_bias) and model.device.type == "cpu"


def in_int8(weight: Tensor) -> Linear:
    """A byte for each weight, and a scale for each row."""
    scales = (weight.float().abs().amax(1).clamp(min=1e-12) / 127).bfloat16()
    packed = (weight.float() / scales[:, None]).round().clamp(-127, 127).to(torch.int8)
    product = torch._weight_int8pack_mm
    return lambda x: product(x.bfloat16(), packed, scales).float()


def in_fp16(weight: Tensor) -> Linear:
    ops = torch.ops.quantized
    packed, product = ops.linear_prepack_fp16(weight.float(), None), ops.linear_dynamic_fp16.default
    return lambda x: product(x, packed)


def quickest(weight: Tensor) -> Linear:
    """Torch's int8 product needs AVX-512 to beat fp16, and rows of whole vectors to be right."""
    if torch.backends.cpu.get_cpu_capability() == "AVX512" and weight.dtype == torch.bfloat16:
        return in_int8(weight) if weight.shape[1] % 32 == 0 else in_fp16(weight)
    if "fbgemm" in torch.backends.quantized.supported_engines:
        return in_fp16(weight)
    return partial(F.linear, weight=weight.float())


class Decoder:
    def __init__(self, model: Any, linear: Callable[[Tensor], Linear] = quickest) -> None:
        def joined(*layers: Any) -> Linear:
            return linear(torch.cat([layer.weight for layer in layers]))

        self._body, self._eps = model.model, model.config.rms_norm_eps
        self._heads = model.config.num_attention_heads
        self._output = joined(model.lm_head)
        self._layers = [
            (
                layer.input_layernorm.weight.float(),
                joined(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                joined(layer.self_attn.o_proj),
                layer.post_attention_layernorm.weight.float(),
                joined(layer.mlp.gate_proj, layer.mlp.up_proj),
                joined(layer.mlp.down_proj),
            )
            for layer in self._body.layers
        ]

    def step(self, cache: Tensor, mask: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The states and the logits after one more token of each text, [B].

        `cache` is [L, 2, B, H, T, D], keys and then values, and its last token is written here.
        `mask` is [B, T], with 0 for padding.
        """
        _, _, texts, shared, _, width = cache.shape
        x = self._body.embed_tokens(tokens).float()
        rotation = self._rotation(x, mask.sum(1, keepdim=True) - 1)
        visible, norm = mask.bool()[:, None, None], partial(_norm, eps=self._eps)
        for layer, (keys, values) in zip(self._layers, cache, strict=True):
            first_gain, qkv, out, second_gain, gate_up, down = layer
            heads = qkv(norm(x, first_gain)).view(texts, -1, width)
            turned = heads[:, :-shared] @ rotation
            keys[:, :, -1], values[:, :, -1] = turned[:, self._heads :], heads[:, -shared:]
            # Heads that share keys attend as the tokens of one head would, so no key is copied.
            queries = turned[:, : self._heads].view(texts, shared, -1, width)
            mixed = F.scaled_dot_product_attention(queries, keys, values, visible)
            x += out(mixed.reshape(texts, -1))
            gate, up = gate_up(norm(x, second_gain)).chunk(2, 1)
            x += down(F.silu(gate) * up)
        states = norm(x, self._body.norm.weight.float())
        return states, self._output(states)

    def _rotation(self, like: Tensor, positions: Tensor) -> Tensor:
        """[B, D, D]: the rotary embedding as a matrix, which all layers apply in one product."""
        cos, sin = self._body.rotary_emb(like, positions)
        first, second = torch.eye(cos.shape[-1]).chunk(2, 1)
        rotation: Tensor = torch.eye(cos.shape[-1]) * cos + torch.cat([-second, first], 1) * sin
        return rotation


def _norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    return torch.rms_norm(x, gain.shape, gain, eps)
