"""Statistics for ratings, which share speakers and share raters, and so are not independent."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import choix
import numpy as np
import pandas as pd
from nltk.metrics.agreement import AnnotationTask
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.sandwich_covariance import cov_cluster

from core.evaluation.intervals import Difference, Estimate

_ROUNDING = 1 / 12  # the variance that a whole-numbered scale hides
_RESAMPLES = 400
# Two speakers leave one degree of freedom, and an interval several times as wide as the scale.
MIN_SPEAKERS = 3
_PRIOR = 0.1  # wins of each system over each other, so that an unbeaten one has a finite strength


def mean(values: ArrayLike, speakers: ArrayLike, raters: ArrayLike) -> Difference:
    """The mean, its 95% interval and its p-value against 0. Both are NaN for too few speakers.

    The variance is clustered by speaker and by rater (Cameron, Gelbach and Miller 2011), but never
    less than by either alone. Few raters give few degrees of freedom, by Satterthwaite's rule.
    """
    values = np.asarray(values, float)
    by_speaker, by_rater = (pd.factorize(np.asarray(ids))[0] for ids in (speakers, raters))
    centre = float(values.mean())
    if by_speaker.max() + 1 < MIN_SPEAKERS:
        return Difference(centre, math.nan, math.nan, math.nan)
    fit = OLS(values, np.ones(len(values))).fit()
    by_both = pd.factorize(by_speaker * (by_rater.max() + 1) + by_rater)[0]
    groupings = [by_speaker, by_rater, by_both] if by_rater.any() else [by_speaker]
    parts = np.array([cov_cluster(fit, groups)[0, 0] for groups in groupings])
    counts = np.array([groups.max() for groups in groupings])
    variance = max(parts @ [1, 1, -1][: len(parts)], *parts[:2], _ROUNDING / len(values))
    freedom = np.clip(variance**2 / max((parts**2 / counts).sum(), 1e-30), counts.min(), counts[0])
    spread = stats.t(freedom, scale=math.sqrt(variance))
    half = float(spread.ppf(0.975))
    return Difference(centre, centre - half, centre + half, float(2 * spread.sf(abs(centre))))


def holm(p: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction. A NaN stays NaN, and counts as p = 1 for the others."""
    corrected = multipletests(np.nan_to_num(p, nan=1.0), method="holm")[1] if len(p) else []
    return np.where(np.isnan(p), math.nan, corrected).tolist()


def agreement(ratings: Sequence[tuple[Hashable, Hashable, int | str]], ordinal: bool) -> float:
    """Krippendorff's α of (rater, item, value) triples. NaN if shared items all got one value."""
    raters_of = Counter(item for _, item, _ in ratings)
    shared = [rating for rating in ratings if raters_of[rating[1]] > 1]
    uses = Counter(value for _, _, value in shared)
    if len(uses) < 2:
        return math.nan
    ranks = dict(zip(sorted(uses), np.cumsum([uses[value] for value in sorted(uses)]), strict=True))

    def distance(a: int | str, b: int | str) -> float:
        return float((ranks[a] - uses[a] / 2 - ranks[b] + uses[b] / 2) ** 2 if ordinal else a != b)

    return float(AnnotationTask(shared, distance).alpha())


def strengths(games: pd.DataFrame, systems: Sequence[str]) -> dict[str, Estimate]:
    """Bradley-Terry log-strengths, which add up to 0. A tie is half a win for each side.

    `games` has `first`, `second`, `outcome` (1, 0 or -1), `block` and `rater`. The intervals
    are Student's, on the spread of resamples of speakers and raters at once (Owen 2007).
    """
    first, second = (pd.Index(systems).get_indexer(games[side]) for side in ("first", "second"))
    won = (games["outcome"].to_numpy() + 1) / 2
    groups = [pd.factorize(games[by])[0] for by in ("block", "rater")]

    def fit(weights: np.ndarray) -> np.ndarray:
        wins = _PRIOR * (1 - np.eye(len(systems)))
        np.add.at(wins, (first, second), weights * won)
        np.add.at(wins, (second, first), weights * (1 - won))
        return np.asarray(choix.ilsr_pairwise_dense(wins, max_iter=2000, tol=1e-4))

    def draw(ids: np.ndarray) -> np.ndarray:
        """Resample the speakers, or the raters, and give each game's weight in that resample."""
        count = ids.max() + 1
        return np.bincount(rng.integers(count, size=count), minlength=count)[ids]

    rng = np.random.default_rng(0)
    values, arms = fit(np.ones(len(games))), np.full(len(systems), math.nan)
    if (speakers := games["block"].nunique()) >= MIN_SPEAKERS:
        resampled = [fit(draw(groups[0]) * draw(groups[1])) for _ in range(_RESAMPLES)]
        variances = np.var(resampled, axis=0) * speakers / (speakers - 1)
        # An unbeaten system wins every resample too, yet is no surer than as many tosses of a coin.
        played = np.bincount(np.append(first, second), minlength=len(systems)).clip(1)
        arms = stats.t.ppf(0.975, speakers - 1) * np.sqrt(np.maximum(variances, 1 / played))
    return {
        system: Estimate(value, value - arm, value + arm)
        for system, value, arm in zip(systems, values.tolist(), arms.tolist(), strict=True)
    }


def correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's rank correlation, or NaN if either side never varies."""
    varied = all(len(np.unique(values)) > 1 for values in (first, second))
    return float(stats.spearmanr(first, second).statistic) if varied else math.nan
