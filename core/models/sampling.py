"""The one loop that generates replies, a token at a time, for every system that has a model.

A *predictor* is a function from the unfinished replies to the logits of their next tokens.
`Model.predictor` makes one from a batch of queries, and `generate` samples from it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from core.data.tokenizer import START
from core.lm.decoding import Replies
from core.lm.model import Prediction

_PLAUSIBLE = 0.1  # of the likeliest token's probability, as in contrastive decoding (Li et al.)


class Unfinished(NamedTuple):
    """The replies that have not ended, at one step of generation, a row for each."""

    numbers: Tensor  # which query each one answers
    written: Tensor  # [replies, tokens so far]
    lm_output: Prediction | None = None  # a language model's states and logits after those tokens

    @property
    def tokens(self) -> Tensor:
        """Each reply's last token, or START before the first."""
        if not self.written.shape[1]:
            return torch.full_like(self.numbers, START)
        return self.written[:, -1]


Predictor = Callable[[Unfinished], Tensor]


@torch.no_grad()
def generate(
    predictors: Sequence[Predictor],
    lm_batch: Replies | None,
    seeds: Sequence[int],
    end: int,
    max_tokens: int,
    top_k: int,
    temperature: float,
) -> Iterator[Tensor]:
    """Sample each predictor's reply to each query, and yield the tokens so far after each step.

    The same tensor is yielded each time: [predictors × queries, `max_tokens`], grouped by predictor
    and padded with `end`. Each query has its own seed, so no reply depends on the rest of the
    batch. Heads and `voice` build on a frozen language model: `lm_batch` takes one step of it for
    all the rows, and each predictor is handed the output for its own rows.
    """
    generators = {seed: torch.Generator().manual_seed(seed) for seed in seeds}
    written = torch.full((len(predictors) * len(seeds), max_tokens), end)
    unfinished = torch.arange(len(written))
    for step in range(max_tokens):
        so_far = written[unfinished, :step]
        from_lm = lm_batch.decode(unfinished, so_far) if lm_batch else None

        owners, queries, parts = unfinished // len(seeds), unfinished % len(seeds), []
        for owner in owners.unique().tolist():
            rows = owners == owner
            replies = Unfinished(queries[rows], so_far[rows], from_lm and from_lm.select(rows))
            parts.append(predictors[owner](replies).cpu())

        logits, row_seeds = torch.cat(parts), [seeds[query] for query in queries.tolist()]
        drawn = {s: torch.rand(logits.shape[1], generator=generators[s]) for s in {*row_seeds}}
        noise = torch.stack([drawn[seed] for seed in row_seeds])
        tokens = written[unfinished, step] = sample(logits, noise, top_k, temperature)
        yield written
        if not len(unfinished := unfinished[tokens != end]):
            break


def sample(logits: Tensor, noise: Tensor, top_k: int, temperature: float) -> Tensor:
    """Draw one of each row's `top_k` tokens by the Gumbel-max trick.

    `noise` is uniform, with a number for every token of the vocabulary. Under one seed, two similar
    models then pick the same word unless they really differ on it.
    """
    best, tokens = logits.topk(min(top_k, logits.shape[-1]))
    gumbel = -(-noise.gather(1, tokens).clamp(min=1e-10).log()).log()
    return tokens.gather(1, (best + temperature * gumbel).argmax(1, keepdim=True))[:, 0]


def contrast(persona: Predictor, base: Predictor, strength: float, replies: Unfinished) -> Tensor:
    """Predict base + strength × (persona - base), in log-probabilities.

    `base` is the same system adapted to no speaker, so a strength above 1 exaggerates the persona.
    Tokens that the persona finds implausible are then ruled out, and those already in the reply get
    no boost.
    """
    own = persona(replies).log_softmax(1)
    mixed, least = torch.lerp(base(replies).log_softmax(1), own, strength), -math.inf
    if strength > 1:
        # A token that both find absurd could win on the gap between them alone.
        least = math.log(_PLAUSIBLE)
        # A favourite word that was boosted at every step would fill the reply.
        said = replies.written.to(mixed.device)
        mixed.scatter_reduce_(1, said, own.gather(1, said), "amin")
    plausible = own > own.amax(1, keepdim=True) + least
    return mixed.masked_fill(~plausible, -torch.inf)


def min_p(logits: Tensor, share: float) -> Tensor:
    """Rule out, in place, the tokens with less than `share` of the likeliest's probability."""
    return logits.masked_fill_(logits < logits.amax(-1, keepdim=True) + math.log(share), -torch.inf)
