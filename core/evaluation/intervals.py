"""Intervals and paired tests, by the jackknife over speakers and Student's t.

Speakers are left out whole, as one speaker's replies are not independent of each other. An
interval's end or a p-value that the data can't give is NaN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Scorer = Callable[[Floats], Floats]  # from statistics that are summed over speakers to a score

# Five speakers all favour the same of two equal systems once in 16 times, which is over 5%.
MIN_SPEAKERS = 6
_ROUNDING = 1e-6  # relative; statistics are stored in single precision


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval."""

    value: float
    low: float
    high: float

    def within(self, least: float, most: float) -> Self:
        """The estimate with its interval clipped to [least, most], but never past its own value."""
        low = np.minimum(self.value, np.maximum(self.low, least))
        high = np.maximum(self.value, np.minimum(self.high, most))
        return replace(self, low=float(low), high=float(high))


@dataclass(frozen=True)
class Difference(Estimate):
    """One score minus another, with the interval and the p-value of the paired test."""

    p: float  # two-sided

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Mean(Estimate):
    """The mean of a score over training seeds."""

    sd: float  # the standard deviation between the seeds' scores


def estimate(score: Scorer, statistics: Floats, seeds: Sequence[int] = ()) -> Estimate:
    """A score and its 95% interval. `score` maps `statistics`, summed over speakers, to a score.

    `statistics` has a row for each speaker. With several training `seeds`, it is [speaker, run,
    statistic] with each seed's runs side by side, and the result is the `Mean` over those seeds.
    """
    scores = _left_out(score, statistics, seeds)
    test = _t_test([scores])
    if seeds:
        return Mean(test.value, test.low, test.high, float(scores[0].std(ddof=1)))
    return Estimate(test.value, test.low, test.high)


def difference(
    score: Scorer, statistics: Floats, baseline: Floats, seeds: Sequence[Sequence[int]] = ((), ())
) -> Difference:
    """The paired test of a score minus the baseline's: the same speaker is left out of both.

    `seeds` has each side's training seeds. If they are the same they are paired too, as runs of
    one seed may share their pretraining.
    """
    first, second = _left_out(score, statistics, seeds[0]), _left_out(score, baseline, seeds[1])
    # Rounding can shift every speaker alike, which would pass for a difference with no noise.
    means = first.mean(axis=1), second.mean(axis=1)
    if (abs(means[0] - means[1]) <= _ROUNDING * abs(means[0])).all():
        return _t_test([np.zeros_like(first)])
    return _t_test([first - second] if seeds[0] == seeds[1] else [first, -second])


def _left_out(score: Scorer, statistics: Floats, seeds: Sequence[int]) -> Floats:
    """The jackknife's scores, with a column for each training seed.

    The first row is of all the speakers. If they are enough, each later row leaves one out.
    """
    by_seed = np.stack(np.split(statistics, len(seeds) or 1, axis=1), axis=1)
    totals = by_seed.sum(axis=0, keepdims=True)
    if len(by_seed) < MIN_SPEAKERS:
        return score(totals)
    return score(np.concatenate([totals, totals - by_seed]))


def _t_test(terms: Sequence[Floats]) -> Difference:
    """Student's t for a sum of terms, each of which is the jackknife's [row, seed] scores.

    A term counts with its mean over seeds. The variance between seeds is added to the jackknife's
    between speakers, with Welch and Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtr, stdtrit  # slow to import, and few commands need it

    total = np.sum([term.mean(axis=1) for term in terms], axis=0)
    value, speakers = float(total[0]), len(total) - 1  # that were left out
    if not speakers:
        return Difference(value, math.nan, math.nan, math.nan)
    parts = [((speakers - 1) * total[1:].var(), speakers - 1)]
    parts += [(t[0].var(ddof=1) / len(t[0]), len(t[0]) - 1) for t in terms if len(t[0]) > 1]
    variance = sum(part for part, _ in parts)
    # However alike the speakers' differences are, all fall on one side by luck this often.
    least_p = 0.5 ** (speakers - 1)
    if not variance:
        return Difference(value, value, value, p=least_p if value else 1.0)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    arm = float(stdtrit(freedom, 0.975) * variance**0.5)
    p = 2 * float(stdtr(freedom, -abs(value) / variance**0.5))
    return Difference(value, value - arm, value + arm, max(p, least_p))
