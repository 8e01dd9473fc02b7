"""Llama's decoding step in a few tensor operations, for a CPU.

In `transformers`, Python takes longer than the products do.
Shapes: L layers, B texts, H heads, T tokens, D width.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from core.kernels.small_weights import Linear


def fits(model: Any) -> bool:
    config = model.config
    plain = config.model_type == "llama" and config.hidden_act == "silu"
    return plain and not (config.attention_bias or config.mlp_bias) and model.device.type == "cpu"


class Decoder:
    """Each layer takes as few calls as it can, as every product evicts Python from the caches."""

    def __init__(self, model: Any, linear: Callable[[Tensor], Linear]) -> None:
        self._body, self._eps = model.model, model.config.rms_norm_eps
        self._heads = model.config.num_attention_heads
        width = self._body.layers[0].self_attn.head_dim

        def after(norm: Any, *matrices: Tensor) -> Linear:
            """Takes unit vectors, as the gains of the norm before it are folded in."""
            matrix = torch.cat(matrices)
            return linear(matrix * norm.weight.float() * matrix.shape[1] ** 0.5)

        def paired(layer: Any) -> Tensor:
            return _paired(layer.weight.T.unflatten(1, (-1, width))).flatten(1).T

        def products(layer: Any) -> tuple[Linear, ...]:
            attention, mlp = layer.self_attn, layer.mlp
            qkv = paired(attention.q_proj), paired(attention.k_proj), attention.v_proj.weight
            return (
                after(layer.input_layernorm, *qkv),
                linear(attention.o_proj.weight),
                after(layer.post_attention_layernorm, mlp.gate_proj.weight, mlp.up_proj.weight),
                linear(mlp.down_proj.weight),
            )

        self._output = linear(model.lm_head.weight)
        self._layers = list(map(products, self._body.layers))

    @torch.inference_mode()
    def step(self, cache: Tensor, mask: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The states and the logits after one more token of each text, [B].

        `cache` is from `stacked`, with a last token that is written here. `mask` is [B, T], with 0
        for padding.
        """
        _, _, texts, shared, _, width = cache.shape
        embedded = self._body.embed_tokens(tokens).float()
        # With this last column, a row's length is that of RMSNorm, whose ε it stands for.
        padded = F.pad(embedded, (0, 1), value=(embedded.shape[1] * self._eps) ** 0.5)
        x, length = padded[:, :-1], partial(torch.linalg.vector_norm, padded, 2, 1, True)
        rotation = self._rotation(x, mask.sum(1, keepdim=True) - 1, shared)
        turned, hidden = torch.empty_like(rotation), mask.log()[:, None, None]
        heads = turned.view(torch.float32).view(texts, -1, width)
        # Heads that share keys attend as the tokens of one head would, so no key is copied.
        queries = heads[:, : self._heads].unflatten(1, (shared, -1))
        latest = heads[:, self._heads :].unflatten(1, (2, shared)).transpose(0, 1)
        layers = zip(self._layers, cache[:, 0], cache[:, 1], cache[..., -1, :], strict=True)
        for (qkv, out, gate_up, down), keys, values, last in layers:
            torch.mul(qkv(x / length()).view(torch.complex64), rotation, out=turned)
            last.copy_(latest)
            mixed = F.scaled_dot_product_attention(queries, keys, values, hidden)
            x += out(mixed.reshape(texts, -1))
            gate, up = gate_up(x / length()).chunk(2, 1)
            x += down(F.silu(gate, inplace=True).mul_(up))
        states = torch.rms_norm(x, x.shape[1:], self._body.norm.weight.float(), self._eps)
        return states, self._output(states)

    def _rotation(self, like: Tensor, positions: Tensor, shared: int) -> Tensor:
        """The rotary embedding, as a complex factor for each pair in queries, keys and values."""
        turn = torch.complex(*self._body.rotary_emb(like, positions)).chunk(2, -1)[0][:, 0]
        values = torch.ones_like(turn).repeat(1, shared)
        return torch.cat([turn.repeat(1, self._heads + shared), values], 1)


def stacked(cache: Any) -> Tensor:
    """[L, 2, B, H, T, D]: the keys and then the values of a cache of `transformers`."""
    layers = [torch.stack([_paired(layer.keys), layer.values]) for layer in cache.layers]
    return torch.stack(layers).float()


def _paired(heads: Tensor) -> Tensor:
    """The rotary embedding turns dimension i with i + D/2. This puts the two side by side."""
    return heads.unflatten(-1, (2, -1)).mT.flatten(-2)
