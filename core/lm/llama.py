"""Llama's forward pass from a KV cache in a few tensor operations, for a CPU.

In `transformers`, Python's overhead takes longer than the matrix products do. A product with a few
rows takes time in proportion to the bytes of its weights, so those are kept in fp16.
Shapes: B texts, N new tokens, T tokens in all, D width.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Linear = Callable[[Tensor], Tensor]  # fp32 rows to fp32 rows
Layers = Sequence[tuple[Tensor, Tensor]]  # each layer's keys and values


def suits(config: Any, device: torch.device) -> bool:
    """Whether a model has the plain Llama layers that `FastStep` computes, and is on a CPU."""
    plain = config.model_type == "llama" and config.hidden_act == "silu"
    return plain and not (config.attention_bias or config.mlp_bias) and device.type == "cpu"


def in_fp16(weight: Tensor) -> Linear:
    """Make a linear layer that holds its matrix in fp16, or in fp32 without FBGEMM (x86 only)."""
    if not (weight.is_cpu and "fbgemm" in torch.backends.quantized.supported_engines):
        return partial(F.linear, weight=weight.float())
    ops = torch.ops.quantized
    packed, product = ops.linear_prepack_fp16(weight.float(), None), ops.linear_dynamic_fp16.op
    return lambda x: product(x, packed)


class FastStep:
    """A Llama's layers fused into few calls, as each product evicts Python from the CPU cache."""

    def __init__(self, model: Any) -> None:
        self._body, self._eps = model.model, model.config.rms_norm_eps
        self._heads = model.config.num_attention_heads
        self._shared = model.config.num_key_value_heads
        self._width = width = self._body.layers[0].self_attn.head_dim

        def after(norm: Any, *matrices: Tensor) -> Linear:
            """Fuse these matrices and the RMSNorm before them into one layer, for unit vectors."""
            matrix = torch.cat(matrices)
            return in_fp16(matrix * norm.weight.float() * matrix.shape[1] ** 0.5)

        def paired(layer: Any) -> Tensor:
            return _paired(layer.weight.T.unflatten(1, (-1, width))).flatten(1).T

        def products(layer: Any) -> tuple[Linear, ...]:
            attention, mlp = layer.self_attn, layer.mlp
            qkv = paired(attention.q_proj), paired(attention.k_proj), attention.v_proj.weight
            return (
                after(layer.input_layernorm, *qkv),
                in_fp16(attention.o_proj.weight),
                after(layer.post_attention_layernorm, mlp.gate_proj.weight, mlp.up_proj.weight),
                in_fp16(mlp.down_proj.weight),
            )

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # packing uses one core
            output = pool.submit(in_fp16, model.lm_head.weight)
            self._layers = list(pool.map(products, self._body.layers))
        self.output = output.result()  # from states to logits

    def empty_cache(self) -> Layers:
        nothing = torch.empty(1, self._shared, 0, self._width)
        return [(nothing, nothing)] * len(self._layers)

    @torch.inference_mode()
    def __call__(self, cache: Layers, inputs: Tensor, visible: Tensor) -> Tensor:
        """Run N new embeddings of each text, [B, N, D], and return their final states, [B × N, D].

        Their keys and values overwrite the cache's last N places. `visible` is [B, N, T]: the
        places that each token attends to, its own among them.
        """
        (texts, new, _), shared, width = inputs.shape, self._shared, self._width
        embedded, positions = inputs.flatten(0, 1).float(), visible.sum(2) - 1
        # The extra column stands for RMSNorm's ε, so that a row's L2 norm includes it.
        padded = F.pad(embedded, (0, 1), value=(embedded.shape[1] * self._eps) ** 0.5)
        x, length = padded[:, :-1], partial(torch.linalg.vector_norm, padded, 2, 1, True)
        rotation = self._rotation(x, positions.reshape(-1, 1))
        turned = torch.empty_like(rotation)
        heads = turned.view(torch.float32).view(texts, new, -1, width)
        # Heads that share keys attend as the tokens of one head would, so no key is copied.
        queries = heads[:, :, : self._heads].unflatten(2, (shared, -1)).transpose(1, 2)
        hidden = visible.float().log().repeat_interleave(queries.shape[3], 1)[:, None]
        new_keys, new_values = heads[:, :, self._heads :].transpose(1, 2).chunk(2, 1)
        for (qkv, out, gate_up, down), (keys, values) in zip(self._layers, cache, strict=True):
            torch.mul(qkv(x / length()).view(torch.complex64), rotation, out=turned)
            keys[:, :, -new:], values[:, :, -new:] = new_keys, new_values
            mixed = F.scaled_dot_product_attention(queries.flatten(2, 3), keys, values, hidden)
            x += out(mixed.view_as(queries).transpose(1, 2).reshape(texts * new, -1))
            gate, up = gate_up(x / length()).chunk(2, 1)
            x += down(F.silu(gate, inplace=True).mul_(up))
        return torch.rms_norm(x, x.shape[1:], self._body.norm.weight.float(), self._eps)

    def _rotation(self, like: Tensor, positions: Tensor) -> Tensor:
        """The rotary embedding, as a complex factor for each pair in queries, keys and values."""
        turn = torch.complex(*self._body.rotary_emb(like, positions)).chunk(2, -1)[0][:, 0]
        values = torch.ones_like(turn).repeat(1, self._shared)
        return torch.cat([turn.repeat(1, self._heads + self._shared), values], 1)


def converted(cache: Any) -> Layers:
    """Convert a KV cache of `transformers` to the layout that `FastStep` uses."""
    return [(_paired(layer.keys).float(), layer.values.float()) for layer in cache.layers]


def _paired(heads: Tensor) -> Tensor:
    """Put a head's dimensions i and i + half side by side, as the rotary embedding pairs them."""
    return heads.unflatten(-1, (2, -1)).mT.flatten(-2)
