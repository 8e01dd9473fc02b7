"""Intervals that resample speakers, as one speaker's replies are not independent of each other."""

from collections.abc import Callable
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


def estimate(score: Scorer, statistics: Floats) -> Estimate:
    """`statistics` has a row for each speaker. They add up, which makes resampling cheap."""
    return Estimate(*_interval(_resampled(score, statistics)))


def difference(score: Scorer, statistics: Floats, baseline: Floats) -> Difference:
    """The paired test: both are scored on the same resamples."""
    gaps = _resampled(score, statistics) - _resampled(score, baseline)
    rarer = min((gaps[1:] <= 0).sum(), (gaps[1:] >= 0).sum())
    return Difference(*_interval(gaps), p=min(1.0, 2 * float(rarer + 1) / (_RESAMPLES + 1)))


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
