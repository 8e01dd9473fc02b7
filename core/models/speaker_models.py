"""Transformers that are given a speaker's vector at every step of the decoder."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from core.models.backbone import Added, Decoding, matrix, norm
from core.models.dropout import Dropout
from core.models.packing import Batch
from core.models.transformer import Transformer
from core.models.weights import Weights

_LATENT = 32


class SpeakerModel(Transformer):
    """Li et al. 2016."""

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        encoded, y, speaker = self._inputs(weights, batch, prefix, dropout)
        return norm(self._answer(weights, batch, encoded, y + batch.target.each(speaker), dropout))

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        encoded, _, speaker = self._inputs(weights, batch, prefix, Dropout())
        return Decoding(self._caches(weights, batch, encoded), speaker)

    def _inputs(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> tuple[Tensor, Tensor, Tensor]:
        assert prefix is not None
        encoded, y = self._read(weights, batch, None, dropout)
        return encoded, y, self._for_pairs(prefix, batch.source).to(y.dtype)


class Vhucm(SpeakerModel):
    """After Bak and Oh 2019: each reply has a latent z, whose prior depends on the speaker."""

    bound = True

    def _build(self, layers: int, rng: torch.Generator) -> None:
        super()._build(layers, rng)
        new, width = partial(matrix, rng), self.width
        self.latent = Added(
            prior_in=new(width, 2 * width),
            prior_out=new(2 * _LATENT, width, 0.1),
            posterior_in=new(width, 3 * width),
            posterior_out=new(2 * _LATENT, width, 0.1),
            out=new(width, _LATENT, 0.05),
        )

    def loss(
        self,
        weights: Weights,
        batch: Batch,
        prefix: Tensor | None = None,
        dropout: Dropout | None = None,
        kl_weight: float = 1.0,
    ) -> Tensor:
        """With a `kl_weight` of 1, the negative evidence lower bound."""
        states, kl = self._infer(weights, batch, prefix, dropout or Dropout())
        loss = weights.loss(self.embedding, states, batch.labels, batch.share, batch.target.spans)
        return loss + kl_weight * (kl @ batch.share.to(kl.dtype))

    def token_losses(self, weights: Weights, batch: Batch, prefix: Tensor | None) -> Tensor:
        states, kl = self._infer(weights, batch, prefix, Dropout())
        return weights.token_losses(self.embedding, states, batch.labels) + kl

    def forward(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> Tensor:
        return self._infer(weights, batch, prefix, dropout)[0]

    def prefill(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, seeds: Sequence[int]
    ) -> Decoding:
        encoded, _, speaker = self._inputs(weights, batch, prefix, Dropout())
        mean, log_std = self.gaussian(weights, "prior", batch.source.mean(encoded), speaker)
        noise = [torch.randn(_LATENT, generator=torch.Generator().manual_seed(s)) for s in seeds]
        z = (mean + log_std.exp() * torch.stack(noise).to(mean)).to(speaker.dtype)
        steer = speaker + weights.linear(self.latent["out"], z)
        return Decoding(self._caches(weights, batch, encoded), steer)

    def gaussian(self, weights: Weights, name: str, *given: Tensor) -> tuple[Tensor, ...]:
        """A mean and a log standard deviation for each pair."""
        hidden = weights.linear(self.latent[f"{name}_in"], torch.cat(given, 1)).tanh()
        found = weights.linear(self.latent[f"{name}_out"], hidden)
        return found.to(torch.promote_types(found.dtype, torch.float32)).chunk(2, 1)

    def _infer(
        self, weights: Weights, batch: Batch, prefix: Tensor | None, dropout: Dropout
    ) -> tuple[Tensor, Tensor]:
        """The states under a z from the posterior, and each token's share of its reply's KL."""
        target = batch.target
        encoded, y, speaker = self._inputs(weights, batch, prefix, dropout)
        query = batch.source.mean(encoded)
        mean, log_std = self.gaussian(weights, "prior", query, speaker)
        # The posterior is given in the prior's units, so the KL is that from a standard normal.
        shift, spread = self.gaussian(weights, "posterior", query, speaker, target.mean(y))
        kl = ((shift**2 + (2 * spread).expm1()) / 2 - spread).sum(1)
        noise = dropout.normal(target, _LATENT).to(mean)
        z = (mean + log_std.exp() * (shift + spread.exp() * noise)).to(y.dtype)
        steer = speaker + weights.linear(self.latent["out"], z)
        states = norm(self._answer(weights, batch, encoded, y + target.each(steer), dropout))
        return states, target.each(kl / kl.new_tensor(target.lengths))
