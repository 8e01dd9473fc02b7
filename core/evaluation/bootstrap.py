"""Intervals that resample speakers, as one speaker's replies are not independent of each other."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Metric = Callable[[Floats], Floats]  # from [..., statistic] totals to [...] scores

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


def estimate(metric: Metric, statistics: Floats, baseline: Floats | None = None) -> Estimate:
    """`statistics` has a row for each speaker. With a `baseline`, this is the paired difference."""
    speakers = len(statistics)
    draws = np.random.default_rng(0).multinomial(
        speakers, np.full(speakers, 1 / speakers), _RESAMPLES
    )
    counts = np.vstack([np.ones(speakers), draws])
    scores = metric(counts @ statistics)
    if baseline is not None:
        scores = scores - metric(counts @ baseline)
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return Estimate(float(scores[0]), float(low), float(high))
