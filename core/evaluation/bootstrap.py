"""Intervals that resample speakers, as one speaker's replies are not independent of each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from core.data.split import Ints

Floats = NDArray[np.float64]
Metric = Callable[[Floats], Floats]  # from [..., statistic] totals to [...] scores

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Measure:
    """Statistics that add up, kept apart from the score they give, so that resampling is cheap."""

    rows: Floats  # for each reply, or each speaker
    score: Metric

    @classmethod
    def ratio(cls, above: ArrayLike, below: ArrayLike) -> "Measure":
        """The sum of `above` over the sum of `below`, which are counts."""
        rows = np.column_stack([above, below]).astype(float)
        return cls(rows, lambda totals: totals[..., 0] / totals[..., 1].clip(1))

    @classmethod
    def mean(cls, values: ArrayLike) -> "Measure":
        return cls.ratio(values, np.ones_like(values))

    @classmethod
    def average(cls, runs: Sequence["Measure"]) -> "Measure":
        """The mean score of several runs of one metric."""

        def score(totals: Floats) -> Floats:
            mean: Floats = runs[0].score(np.stack(np.split(totals, len(runs), -1))).mean(axis=0)
            return mean

        return cls(np.hstack([run.rows for run in runs]), score)

    def by_speaker(self, owners: Ints) -> "Measure":
        rows = np.zeros((owners.max() + 1, self.rows.shape[1]))
        np.add.at(rows, owners, self.rows)
        return Measure(rows, self.score)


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
