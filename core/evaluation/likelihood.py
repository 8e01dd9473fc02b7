"""How likely a system finds newcomers' real replies."""

from collections.abc import Sequence

import numpy as np

from core.data.corpus import Friends
from core.evaluation.bootstrap import Floats, Measure, Metric
from core.systems.persona import Score
from core.systems.system import System

METRICS: dict[str, Metric] = {
    "ppl": lambda totals: np.exp(totals[..., 0] / totals[..., 1]),
    "bpb": lambda totals: totals[..., 0] / totals[..., 2] / np.log(2),
}


def totals(scores: Sequence[Score]) -> Floats:
    """Nats, tokens and bytes."""
    found: Floats = np.sum([(sum(s.losses), len(s.losses), s.bytes) for s in scores], axis=0)
    return found


def statistics(system: System, speakers: Sequence[str], friends: Friends = "real") -> Floats:
    """The totals of each speaker's held-out replies."""
    corpus = system.corpus
    personas = system.personas([corpus.newcomer(s, friends=friends) for s in speakers])
    pairs = zip(personas, speakers, strict=True)
    return np.array([totals(persona.score(corpus.held_out(s))) for persona, s in pairs])


def measures(statistics: Floats) -> dict[str, Measure]:
    return {name: Measure(statistics, metric) for name, metric in METRICS.items()}


def speaker_match(scores: Sequence[Sequence[Sequence[Score]]]) -> Measure:
    """The share of real replies that their own speaker's persona finds likeliest.

    `scores` is by speaker, then persona (their own first), then reply. A tie is shared, so a system
    that ignores the speaker scores what guessing does.
    """
    wins: list[float] = []
    for theirs in scores:
        losses = np.array([[sum(score.losses) for score in by_one] for by_one in theirs])
        best = losses <= losses.min(axis=0) + 1e-4  # a batch's rounding must not break a tie
        wins.extend(best[0] / best.sum(axis=0))
    return Measure.mean(wins)
