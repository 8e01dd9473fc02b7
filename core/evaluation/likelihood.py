"""How likely a system finds newcomers' real replies."""

from collections.abc import Sequence

import numpy as np

from core.data.corpus import Friends
from core.evaluation.bootstrap import Floats, Metric
from core.systems.system import System

METRICS: dict[str, Metric] = {
    "ppl": lambda totals: np.exp(totals[..., 0] / totals[..., 1]),
    "bpb": lambda totals: totals[..., 0] / totals[..., 2] / np.log(2),
}


def statistics(system: System, speakers: Sequence[str], friends: Friends = "real") -> Floats:
    """Nats, tokens and bytes of each speaker's held-out replies."""
    corpus = system.corpus
    personas = system.personas([corpus.newcomer(s, friends=friends) for s in speakers])
    rows = []
    for speaker, persona in zip(speakers, personas, strict=True):
        scores = persona.score(corpus.held_out(speaker))
        rows.append(np.sum([(sum(s.losses), len(s.losses), s.bytes) for s in scores], axis=0))
    return np.array(rows)
