"""Logit processors that have a strength, which is tuned on validation newcomers.

A persona applies them in this order, then its memory, and, when it samples, its guards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from core.data.tokens import TrainingTokens
from core.models.logit_bias import fit_bias_map
from core.models.memory import Positions
from core.models.ngrams import NgramModel

Process = Callable[[Tensor, Positions], Tensor]  # from [positions, vocabulary] logits to the same

_MOST_SPEAKERS = 4000  # the busiest, to whom the logit bias is fitted


@dataclass(eq=False)
class CorpusStatistics:
    """What the processors know of a corpus. Each part is worked out on first use."""

    tokens: TrainingTokens
    embeddings: Callable[[list[str]], NDArray[np.float32] | None]  # of training speakers

    @cached_property
    def ngrams(self) -> NgramModel:
        corpus = self.tokens.corpus
        replies = corpus.pairs.response[: corpus.training_pairs]
        return NgramModel(*self.tokens.joined(replies), self.tokens.tokenizer.size)

    @cached_property
    def bias_map(self) -> Tensor:
        counts = self.tokens.word_counts()
        busiest = np.argsort(-counts.sum(1), kind="stable")[:_MOST_SPEAKERS]
        h = self.embeddings([self.tokens.corpus.speakers[number] for number in busiest])
        assert h is not None
        return fit_bias_map(h, counts[busiest])


@dataclass(frozen=True)
class Processor:
    grid: tuple[float, ...]  # the strengths that are tried; the first changes nothing
    make: Callable[[CorpusStatistics, Tensor | None, float], Process]  # given a persona's h_s


def _logit_bias(corpus: CorpusStatistics, h: Tensor | None, strength: float) -> Process:
    """Towards the words that speakers with such an h_s say. The paper has no such thing."""
    assert h is not None
    bias = strength * h.float() @ corpus.bias_map.to(h.device)
    return lambda logits, positions: logits + bias


def _sharpness(corpus: CorpusStatistics, h: Tensor | None, strength: float) -> Process:
    """The inverse of a temperature, which softens a model that is surer than it should be."""
    return lambda logits, positions: strength * logits.float()


def _ngrams(corpus: CorpusStatistics, h: Tensor | None, strength: float) -> Process:
    return partial(corpus.ngrams.blend, strength=strength)


PROCESSORS = {
    "logit_bias": Processor((0.0, 0.25, 0.5, 0.75, 1.0), _logit_bias),
    "sharpness": Processor((1.0, 0.96, 0.92, 0.88, 0.84), _sharpness),
    "ngrams": Processor((0.0, 0.06, 0.12, 0.18), _ngrams),
}
