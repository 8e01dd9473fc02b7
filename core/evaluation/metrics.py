"""The table of metrics. Each turns sums of per-reply statistics into a score."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from core.evaluation.intervals import Floats, Scorer
from core.systems.same_text import bits_per_byte
from core.wording import counted

RIVALS = 9  # other newcomers in speaker match and style match, where there are that many
STYLE_CEILING = "real_style_match"  # a result's key for the style match of the real replies


def rivals(newcomers: int) -> int:
    """How many other newcomers a speaker is compared with in speaker match and style match."""
    return min(RIVALS, newcomers - 1)


def chance(newcomers: int) -> float:
    """The speaker match and the style match of a system that guesses."""
    return 1 / (rivals(newcomers) + 1)


def chance_note(newcomers: int) -> str:
    if not rivals(newcomers):
        return "A lone newcomer has no rival, so a match is always 1 and tells nothing."
    others = counted(rivals(newcomers), "rival")
    return f"A match picks the speaker over {others}, so chance is {chance(newcomers):.3g}."


def ratios(above: ArrayLike, below: ArrayLike) -> Floats:
    """Stack each reply's numerator and denominator, so that `ratio` gives Σ above / Σ below."""
    return np.column_stack([above, below]).astype(float)


def means(values: ArrayLike) -> Floats:
    """Pair each value with a count of 1, so that `ratio` gives the values' mean."""
    return ratios(values, np.ones_like(values))


def first_is_least(distances: Floats, tie: float) -> Floats:
    """Per-reply statistics for how often row 0 of [speaker, reply] `distances` is the least.

    Row 0 is the true speaker. Rows within `tie` of the least share the point, so a system that
    ignores the speaker scores what guessing does.
    """
    best = distances <= distances.min(axis=0) + tie
    return means(best[0] / best.sum(axis=0))


def ratio(totals: Floats) -> Floats:
    """Divide the summed numerators by the summed denominators of `ratios` or `means` statistics."""
    return totals[..., 0] / totals[..., 1].clip(1)


def _perplexity(totals: Floats) -> Floats:
    return np.exp(ratio(totals))


def _bits_per_byte(totals: Floats) -> Floats:
    bits: Floats = bits_per_byte(totals[..., 0], totals[..., 2])
    return bits


def _bleu(order: int, totals: Floats) -> Floats:
    """sacrebleu's `compute_bleu` with its default smoothing, for many sets of totals at once."""
    hits, grams = totals[..., :order], totals[..., 4 : 4 + order]
    smoothed = np.where(hits > 0, hits, 0.5 ** np.cumsum(hits == 0, axis=-1))
    precision = np.exp(np.log(smoothed / grams.clip(1)).mean(-1))
    brevity = np.exp((1 - totals[..., 9] / totals[..., 8].clip(1)).clip(max=0))
    score: Floats = 100 * precision * brevity * (hits.any(-1) & grams.all(-1))
    return score


def _nist(totals: Floats) -> Floats:
    precision = (totals[..., :4] / totals[..., 4:8].clip(1)).sum(-1)
    length = (totals[..., 4] / totals[..., 8].clip(1)).clip(1e-9, 1)
    # Replies two thirds as long as the real ones lose half their score.
    score: Floats = precision * 0.5 ** (np.log(length) / np.log(1.5)) ** 2
    return score


@dataclass(frozen=True)
class Metric:
    """How summed statistics become a score, and how that score is shown."""

    title: str
    statistics: str  # their name in a `Result`
    digits: int
    of_run: Scorer = ratio
    least: float = 0
    most: float = 1
    better: int = 1  # 1 if higher is better, -1 if lower is, and 0 if neither

    def score(self, totals: Floats) -> Floats:
        """Score summed statistics, [..., run, statistic], and average over the decoding runs."""
        mean: Floats = self.of_run(totals).mean(axis=-1)
        return mean


IN_PAPER = {
    **{
        f"bleu{n}": Metric(f"BLEU-{n}", "bleu", 2, partial(_bleu, n), most=100) for n in range(1, 5)
    },
    "nist": Metric("NIST", "nist", 3, _nist, most=math.inf),
    "cider": Metric("CIDEr", "cider", 3, most=10),
    "dist1": Metric("Dist-1", "dist1", 3),
    "dist2": Metric("Dist-2", "dist2", 3),
    "grd_f1": Metric("Grd-F1", "grd_f1", 4),
    "toksim": Metric("TokSim", "toksim", 4),
}
METRICS = IN_PAPER | {
    "ppl": Metric("Perplexity", "likelihood", 2, _perplexity, least=1, most=math.inf, better=-1),
    "bpb": Metric("Bits per byte", "likelihood", 4, _bits_per_byte, most=math.inf, better=-1),
    "speaker_match": Metric("Speaker match", "speaker_match", 3),
    "style_match": Metric("Style match", "style_match", 3),
    "copy_rate": Metric("Copy rate", "copy_rate", 3, better=0),
    "length": Metric("Length", "length", 1, most=math.inf, better=0),
}
LOSSES = ("ppl", "bpb")  # the metrics on the likelihood of the real replies
MATCHES = ("speaker_match", "style_match")
