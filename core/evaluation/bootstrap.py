"""Intervals that resample speakers, as one speaker's replies are not independent of each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Scorer = Callable[[Floats], Floats]  # from each resample's totals to its score

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Difference(Estimate):
    p: float  # two-sided

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Mean(Estimate):
    """Over training seeds."""

    sd: float  # of their scores


def estimate(score: Scorer, statistics: Floats) -> Estimate:
    """`statistics` has a row for each speaker. They add up, which makes resampling cheap."""
    return Estimate(*_interval(_resampled(score, statistics)))


def difference(score: Scorer, statistics: Floats, baseline: Floats) -> Difference:
    """The paired test: both are scored on the same resamples."""
    gaps = _resampled(score, statistics) - _resampled(score, baseline)
    rarer = min((gaps[1:] <= 0).sum(), (gaps[1:] >= 0).sum())
    return Difference(*_interval(gaps), p=min(1.0, 2 * float(rarer + 1) / (_RESAMPLES + 1)))


def mean_of_seeds(score: Scorer, statistics: Floats, seeds: int) -> Mean:
    """`statistics` is [speaker, run, statistic], with each training seed's runs side by side."""
    scores = _by_seed(score, statistics, seeds)
    found = _welch([scores], len(statistics))
    return Mean(found.value, found.low, found.high, float(scores[0].std(ddof=1)))


def difference_of_seeds(
    score: Scorer, statistics: Sequence[Floats], seeds: Sequence[Sequence[int]]
) -> Difference:
    """The paired test of two sides, of which one or both were trained with several seeds.

    It pairs the seeds too if they are the same, as runs of one seed may share their start.
    """
    ours, theirs = (_by_seed(score, statistics[n], len(seeds[n]) or 1) for n in (0, 1))
    terms = [ours - theirs] if seeds[0] == seeds[1] else [ours, -theirs]
    return _welch(terms, len(statistics[0]))


def _by_seed(score: Scorer, statistics: Floats, seeds: int) -> Floats:
    """Scores as [resample, seed]."""
    return _resampled(score, np.stack(np.split(statistics, seeds, axis=1), axis=1))


def _welch(terms: Sequence[Floats], speakers: int) -> Difference:
    """Student's t for the sum of the terms' means over seeds. Each is [resample, seed].

    Resampling three seeds would give too narrow an interval. So the variance between seeds is
    added to that between resamples of speakers, with Welch and Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtr, stdtrit  # slow to import, and seldom needed

    total = np.sum([term.mean(axis=1) for term in terms], axis=0)
    parts = [(total[1:].var(ddof=1), max(1, speakers - 1))]
    parts += [(t[0].var(ddof=1) / len(t[0]), len(t[0]) - 1) for t in terms if len(t[0]) > 1]
    value, variance = float(total[0]), sum(part for part, _ in parts)
    if not variance:
        return Difference(value, value, value, p=0.0 if value else 1.0)
    freedom = variance**2 / sum(part**2 / its for part, its in parts)
    arm = float(stdtrit(freedom, 0.975) * variance**0.5)
    p = 2 * float(stdtr(freedom, -abs(value) / variance**0.5))
    return Difference(value, value - arm, value + arm, p)


def _resampled(score: Scorer, statistics: Floats) -> Floats:
    return score(np.tensordot(_draws(len(statistics)), statistics, 1))


@lru_cache(8)
def _draws(speakers: int) -> Floats:
    """How often each resample draws each speaker. The first row is the sample itself."""
    odds = np.full(speakers, 1 / speakers)
    draws = np.random.default_rng(0).multinomial(speakers, odds, _RESAMPLES)
    return np.vstack([np.ones(speakers), draws])


def _interval(scores: Floats) -> tuple[float, float, float]:
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return float(scores[0]), float(low), float(high)
