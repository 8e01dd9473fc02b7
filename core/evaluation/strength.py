"""What turning up the persona strength buys in speaker consistency, and costs in fluency."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from core.data.corpus import Newcomer, Pair
from core.evaluation import style_match
from core.evaluation.plan import reply_seed
from core.evaluation.result import Result
from core.systems.system import System

STRENGTHS = (0.0, 1.0, 2.0, 3.0, 5.0)
_NEWCOMERS = 30  # the first of the test newcomers, as each has to write at every strength


def measure(system: System) -> pa.Table:
    """A row for each strength.

    Consistency is style match, which reads the text alone. Fluency is the bits per byte that the
    replies cost the same system when it knows nobody, and so is better when lower.
    """
    corpus = system.corpus
    speakers, nobody = corpus.newcomers[:_NEWCOMERS], system.persona(Newcomer(), steps=0)
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    written: dict[float, list[Pair]] = {strength: [] for strength in STRENGTHS}
    for speaker, persona in zip(speakers, personas, strict=True):
        pairs = corpus.held_out(speaker)
        seeds = [reply_seed(speaker, n) for n in range(len(pairs))]
        for strength, kept in written.items():
            replies = persona.replies(pairs, seeds, strength=strength)
            kept += (replace(pair, response=its) for pair, its in zip(pairs, replies, strict=True))

    owners = np.repeat(speakers, [len(corpus.held_out(speaker)) for speaker in speakers])
    rows = []
    for strength, answered in written.items():
        costs = [[(sum(s.losses), len(s.losses), s.bytes)] for s in nobody.score(answered)]
        texts = [(pair.response,) for pair in answered]
        result = Result(owners, np.zeros(len(owners), int), {"likelihood": np.array(costs)}, texts)
        result = style_match.added(corpus, result, texts)
        found = {metric: vars(result.estimate(metric)) for metric in ("style_match", "bpb")}
        rows.append({"strength": strength, "newcomers": len(speakers), **found})
    return pa.Table.from_pylist(rows)
