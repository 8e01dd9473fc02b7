"""The ways to condition a Transformer on a speaker, as hooks that its forward pass calls.

Each hook serves training and generation alike. `speaker` is the projected h_s, with a row for each
pair of the batch, at the scale of a token's embedding.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from core.kernels.packing import Side
from core.models.attention import CrossAttention, Rows
from core.models.weights import Extension, Inputs, Weights, matrix, norm
from core.settings import Config

Encode = Callable[[Side], Tensor]  # the Transformer's own encoder, for further text

_LATENT = 32  # the width of VHUCM's z


class Offset(NamedTuple):
    """The vector, if any, to add to each pair's decoder inputs, and any latent's KL term."""

    vectors: Tensor | None = None
    kl: Tensor | None = None  # the KL term of a latent, which the pair's loss gains


class ConditioningModule(nn.Module):
    """The base of all conditionings. Its default hooks change nothing, so they ignore h_s."""

    reads_retrieved = False  # whether it needs the replies that friends gave to similar queries

    def __init__(self, config: Config, rng: torch.Generator) -> None:
        super().__init__()
        self.config = config

    def encoder_input(self, x: Tensor, source: Side, speaker: Tensor) -> Tensor:
        """Change the vectors of the queries' tokens, `x`, before they are encoded."""
        return x

    def decoder_offset(
        self, inputs: Inputs, encoded: Tensor, speaker: Tensor, y: Tensor | None
    ) -> Offset:
        """What to add to the vectors of the responses' tokens, `y`. In generation, `y` is None."""
        return Offset()

    def last_block(self, inputs: Inputs, encode: Encode, attention: CrossAttention) -> Rows:
        """Make a function that changes the decoder's output, after its last layer."""
        return lambda y: y


class Prefix(ConditioningModule):
    """The paper's conditioning: h_s is added to the START token, which opens each query."""

    def encoder_input(self, x: Tensor, source: Side, speaker: Tensor) -> Tensor:
        return x.index_add(0, source.firsts, speaker)


class EveryStep(ConditioningModule):
    """Li et al. 2016: the speaker's vector is added to every input of the decoder."""

    def decoder_offset(
        self, inputs: Inputs, encoded: Tensor, speaker: Tensor, y: Tensor | None
    ) -> Offset:
        return Offset(speaker)


class Latent(ConditioningModule):
    """After Bak and Oh 2019: `EveryStep`'s vector plus a latent z, whose prior depends on h_s."""

    def __init__(self, config: Config, rng: torch.Generator) -> None:
        super().__init__(config, rng)
        new, width = partial(matrix, rng), config.width
        self.latent = Extension(
            prior_in=new(width, 2 * width),
            prior_out=new(2 * _LATENT, width, 0.1),
            posterior_in=new(width, 3 * width),
            posterior_out=new(2 * _LATENT, width, 0.1),
            out=new(width, _LATENT, 0.05),
        )

    def decoder_offset(
        self, inputs: Inputs, encoded: Tensor, speaker: Tensor, y: Tensor | None
    ) -> Offset:
        """The speaker's vector plus a z: from the prior in generation, else from the posterior."""
        weights, target = inputs.weights, inputs.batch.target
        query = inputs.batch.source.mean(encoded)
        mean, log_std = self.gaussian(weights, "prior", query, speaker)
        if y is None:
            rngs = (torch.Generator().manual_seed(seed) for seed in inputs.seeds)
            noise, kl = torch.stack([torch.randn(_LATENT, generator=rng) for rng in rngs]), None
        else:
            # The posterior is given in the prior's units, so the KL is that from a standard normal.
            shift, spread = self.gaussian(weights, "posterior", query, speaker, target.mean(y))
            kl = ((shift**2 + (2 * spread).expm1()) / 2 - spread).sum(1)
            noise = shift + spread.exp() * inputs.dropout.normal(target, _LATENT).to(mean)
        z = (mean + log_std.exp() * noise.to(mean)).to(speaker.dtype)
        return Offset(speaker + weights.linear(self.latent["out"], z), kl)

    def gaussian(self, weights: Weights, name: str, *given: Tensor) -> tuple[Tensor, ...]:
        """Each pair's mean and log standard deviation, by the network "prior" or "posterior".

        The posterior's are relative to the prior: they describe z once the prior has standardised
        it.
        """
        hidden = weights.linear(self.latent[f"{name}_in"], torch.cat(given, 1)).tanh()
        moments = weights.linear(self.latent[f"{name}_out"], hidden)
        return moments.to(torch.promote_types(moments.dtype, torch.float32)).chunk(2, 1)


class Retrieved(Prefix):
    """After Song et al. 2018: `Prefix`, plus a final attention over friends' retrieved replies."""

    reads_retrieved = True

    def __init__(self, config: Config, rng: torch.Generator) -> None:
        super().__init__(config, rng)
        new, width = partial(matrix, rng), config.width
        self.retrieved = Extension(
            q=new(width, width), kv=new(2 * width, width), out=new(width, width, 0.01)
        )

    def last_block(self, inputs: Inputs, encode: Encode, attention: CrossAttention) -> Rows:
        weights, matrices = inputs.weights, self.retrieved
        batch = inputs.batch.with_queries(lambda example: example.retrieved, self.config.max_tokens)
        keys_values = weights.linear(matrices["kv"], encode(batch.source), batch.source.spans)
        attend = attention(batch, self.config.heads, keys_values)
        linear = partial(weights.linear, spans=batch.target.spans)
        return lambda y: y + linear(matrices["out"], attend(linear(matrices["q"], norm(y))))
