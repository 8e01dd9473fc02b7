"""Top-k sampling, from one model or from its contrast with another."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from core.data.tokenizer import START
from core.models.network import Decoding
from core.models.pcm import Model
from core.models.weights import Weights

# From the logits of the unfinished replies, their numbers and their tokens so far, to new logits.
Process = Callable[[Tensor, Tensor, Tensor], Tensor]
_PLAUSIBLE = 0.1  # of the likeliest token's probability, as in contrastive decoding (Li et al.)


class Predictor(Protocol):
    def next_logits(self, tokens: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        """For the unfinished `replies`, whose latest `tokens` end what they have `written`."""

    def keep(self, going_on: Tensor) -> None:
        """Drop the replies that have ended."""


@dataclass(frozen=True)
class Decoder:
    """A model that has read its queries."""

    model: Model
    weights: Weights
    decoding: Decoding
    process: Process

    def next_logits(self, tokens: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        model = self.model
        states = model.network.decode(self.weights, self.decoding, tokens.to(model.device))
        logits = model.backbone.logits(self.weights, states).float()
        if not logits.sum().isfinite():
            raise FloatingPointError
        return self.process(logits, replies, written)

    def keep(self, going_on: Tensor) -> None:
        self.decoding.keep(going_on.to(self.model.device))


@dataclass(frozen=True)
class Contrast:
    """base + strength × (persona - base), in log-probabilities."""

    persona: Predictor
    base: Predictor
    strength: float

    def next_logits(self, tokens: Tensor, replies: Tensor, written: Tensor) -> Tensor:
        persona = self.persona.next_logits(tokens, replies, written).log_softmax(1)
        base = self.base.next_logits(tokens, replies, written).log_softmax(1)
        mixed, least = torch.lerp(base, persona, self.strength), -math.inf
        if self.strength > 1:
            # A token that both find absurd could win on the gap between them alone.
            least = math.log(_PLAUSIBLE)
            # A favourite word that was pushed at every step would fill the reply.
            said = written.to(mixed.device)
            mixed.scatter_reduce_(1, said, persona.gather(1, said), "amin")
        plausible = persona > persona.amax(1, keepdim=True) + least
        return mixed.masked_fill(~plausible, -torch.inf)

    def keep(self, going_on: Tensor) -> None:
        self.persona.keep(going_on)
        self.base.keep(going_on)


def min_p(logits: Tensor, share: float) -> Tensor:
    """Rule out, in place, the tokens with less than that share of the likeliest's probability."""
    return logits.masked_fill_(logits < logits.amax(-1, keepdim=True) + math.log(share), -torch.inf)


def sample(logits: Tensor, noise: Tensor, top_k: int, temperature: float) -> Tensor:
    """The Gumbel-max trick, with uniform `noise` for every token of the vocabulary.

    Under one seed, two similar models then pick the same word unless its odds really changed.
    """
    best, tokens = logits.topk(min(top_k, logits.shape[-1]))
    gumbel = -(-noise.gather(1, tokens).clamp(min=1e-10).log()).log()
    return tokens.gather(1, (best + temperature * gumbel).argmax(1, keepdim=True))[:, 0]


@torch.no_grad()
def generate(
    predictor: Predictor,
    seeds: Sequence[int],
    end: int,
    max_tokens: int,
    top_k: int,
    temperature: float,
) -> Iterator[Tensor]:
    """A reply for each query, as far as it is written after each step, padded with the end token.

    Each has its own seed, so none depends on the rest of the batch.
    """
    generators = {seed: torch.Generator().manual_seed(seed) for seed in seeds}
    written = torch.full((len(seeds), max_tokens), end)
    unfinished, tokens = torch.arange(len(seeds)), torch.full((len(seeds),), START)
    for step in range(max_tokens):
        logits = predictor.next_logits(tokens, unfinished, written[unfinished, :step]).cpu()
        theirs = [seeds[n] for n in unfinished.tolist()]
        drawn = {
            seed: torch.rand(logits.shape[1], generator=generators[seed]) for seed in {*theirs}
        }
        noise = torch.stack([drawn[seed] for seed in theirs])
        tokens = written[unfinished, step] = sample(logits, noise, top_k, temperature)
        yield written
        going_on = tokens != end
        if not going_on.any():
            break
        if not going_on.all():
            unfinished, tokens = unfinished[going_on], tokens[going_on]
            predictor.keep(going_on)
