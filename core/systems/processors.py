"""Logit processors that have a strength, which is tuned on validation newcomers.

A persona applies them in this order, then its memory, and, when it samples, its guards.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from core.data.tokens import TrainingTokens
from core.models.memory import Positions
from core.models.ngrams import NgramModel

Process = Callable[[Tensor, Positions], Tensor]  # from [positions, vocabulary] logits to the same

_MOST_SPEAKERS = 4000  # the busiest, to whom the logit bias is fitted
_RIDGE = 0.1  # of that regression, as a share of an input's mean square
_AT_ONCE = 256  # speakers in it, as each has a row as long as the vocabulary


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


def fit_bias_map(embeddings: NDArray[np.float32], counts: csr_array) -> Tensor:
    """[width, vocabulary]: from h_s to the log of how much more than usual each token is said.

    It is a ridge regression. Both arguments have a row for each speaker.
    """
    h = torch.tensor(embeddings)
    sizes = torch.tensor(counts.sum(1), dtype=h.dtype)[:, None]
    usual = torch.tensor(counts.sum(0) + 1, dtype=h.dtype)
    usual /= usual.sum()
    weight = sizes.sqrt()  # a speaker who wrote more shows their habits more surely
    weighted = weight * h
    centred = weighted - weight * weighted.sum(0) / weight.sum()  # leaves out what all share
    moments = h.new_zeros(h.shape[1], len(usual))
    for part in (slice(at, at + _AT_ONCE) for at in range(0, len(h), _AT_ONCE)):
        said = torch.tensor(counts[part].toarray(), dtype=h.dtype)
        moments += centred[part].T @ ((said + 1) / (sizes[part] * usual + 1)).log()
    gram = weighted.T @ h
    ridge = (_RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram))
    solved: Tensor = torch.linalg.solve(gram + ridge, moments)
    return solved
