"""MAML as `higher` and `torch.func` document it, on `nn.Transformer` with padded batches.

The peers get our weights and compute the very same gradient, which a test checks.
"""

from collections.abc import Sequence
from contextlib import nullcontext

import higher
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from core.data.episodes import Episode
from core.data.tokenizer import START, Example
from core.models.backbone import TiedTable
from core.models.pcm import Model
from core.models.transformer import Transformer

_PAD = -100  # the label that cross_entropy ignores
_NAMES = {
    "qkv": "self_attn.in_proj_weight",
    "out": "self_attn.out_proj.weight",
    "up": "linear1.weight",
    "down": "linear2.weight",
    "cross_out": "multihead_attn.out_proj.weight",
}


class Stock(nn.Module):
    positions: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        ours = model.network
        assert isinstance(ours, Transformer) and isinstance(model.backbone, TiedTable)
        width, layers = ours.width, len(ours.encoder)
        self.embedding = nn.Parameter(model.backbone.embedding.detach().clone())
        self.register_buffer("positions", ours.positions.clone())
        self.body = nn.Transformer(
            width,
            ours.heads,
            layers,
            layers,
            4 * width,
            0.0,
            batch_first=True,
            norm_first=True,
            bias=False,
        ).to(self.embedding)
        for module in self.body.modules():
            if isinstance(module, nn.LayerNorm):
                module.register_parameter("weight", None)  # ours has no gains
        weights = {}
        for name, weight in ours.named_parameters():
            if name.count(".") == 2:
                stack, number, part = name.split(".")
                layer = f"{stack}.layers.{number}"
                if part == "cross_kv":
                    both = torch.cat([ours.get_parameter(name[:-2] + "q"), weight])
                    weights[f"{layer}.multihead_attn.in_proj_weight"] = both
                elif part in _NAMES:
                    weights[f"{layer}.{_NAMES[part]}"] = weight
        self.body.load_state_dict(weights)

    def forward(self, source: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        def embed(ids: Tensor) -> Tensor:
            words = F.embedding(ids.clamp(min=0), self.embedding) * self.embedding.shape[1] ** 0.5
            return words + self.positions[: ids.shape[1]].to(words.dtype)

        length, padding = inputs.shape[1], source == _PAD
        states = self.body(
            embed(source),
            embed(inputs),
            tgt_mask=torch.ones(length, length, dtype=torch.bool, device=source.device).triu(1),
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
            tgt_is_causal=True,
        )
        return F.cross_entropy(F.linear(states, self.embedding).flatten(0, 1), labels.flatten())


def padded(examples: Sequence[Example], device: torch.device) -> list[Tensor]:
    sides = ([e.source, np.append(START, e.target[:-1]), e.target] for e in examples)
    columns = ([torch.tensor(ids) for ids in side] for side in zip(*sides, strict=True))
    return [pad_sequence(column, True, _PAD).to(device) for column in columns]


def with_higher(
    model: Stock, episodes: Sequence[Episode], alpha: float, second_order: bool, bf16: bool
) -> None:
    """Adds the meta-gradient to `.grad`, a speaker at a time."""
    device = model.embedding.device
    inner = torch.optim.SGD(model.parameters(), alpha)
    # Fused attention has no second derivative, and in bf16 it is the slower one on a CPU.
    fused = not second_order and not (bf16 and device.type == "cpu")
    for episode in episodes:
        with (
            nullcontext() if fused else sdpa_kernel(SDPBackend.MATH),
            higher.innerloop_ctx(
                model, inner, copy_initial_weights=False, track_higher_grads=second_order
            ) as (fast, optimizer),
        ):
            with torch.autocast(device.type, torch.bfloat16, bf16):
                loss = fast(*padded(episode.support, device))
            optimizer.step(loss)
            with torch.autocast(device.type, torch.bfloat16, bf16):
                loss = fast(*padded(episode.query, device))
            loss.backward()
            if not second_order:
                _accumulate(model, [weight.grad for weight in fast.parameters()])


def with_vmap(
    model: Stock, episodes: Sequence[Episode], alpha: float, second_order: bool, bf16: bool
) -> None:
    """The same for all speakers at once, padded to the batch's longest text."""
    device = model.embedding.device

    def stacked(examples: list[Example]) -> tuple[Tensor, ...]:
        return tuple(side.unflatten(0, (len(episodes), -1)) for side in padded(examples, device))

    def loss(weights: dict[str, Tensor], batch: tuple[Tensor, ...]) -> Tensor:
        result: Tensor = functional_call(model, weights, batch)
        return result

    def speaker(support: tuple[Tensor, ...], query: tuple[Tensor, ...]) -> Tensor:
        start = weights if second_order else {name: w.detach() for name, w in weights.items()}
        steps = grad(loss)(start, support)
        return loss({name: w - alpha * steps[name] for name, w in weights.items()}, query)

    weights = {name: w.bfloat16() if bf16 else w for name, w in model.named_parameters()}
    support = stacked([pair for episode in episodes for pair in episode.support])
    query = stacked([pair for episode in episodes for pair in episode.query])
    with sdpa_kernel(SDPBackend.MATH):  # vmap has no rule for the fused kernels
        vmap(speaker)(support, query).sum().backward()


def _accumulate(model: Stock, gradients: list[Tensor]) -> None:
    for weight, gradient in zip(model.parameters(), gradients, strict=True):
        weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
