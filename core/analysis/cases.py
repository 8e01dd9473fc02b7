"""A case is a query with several systems' replies. Finds held-out ones in the stored results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.analysis.marks import Mark, Overlaps
from core.data.corpus import Corpus, Pair
from core.data.split import Ints
from core.evaluation.bootstrap import Floats
from core.evaluation.plan import FRIEND_COUNTS, reply_seed
from core.evaluation.results import Results


@dataclass(frozen=True)
class Sampling:
    seed: int = 0
    top_k: int = 5
    temperature: float = 1.0


@dataclass(frozen=True)
class Answer:
    system: str
    name: str
    digest: str  # of its weights
    sampling: Sampling
    reply: tuple[Mark, ...]
    bits_per_byte: float | None  # of the real reply, if there is one


@dataclass(frozen=True)
class Case:
    corpus: str
    speaker: str
    handle: str
    pair: Pair  # the response is empty for a typed query
    answers: tuple[Answer, ...]
    note: str = ""


class Catalogue:
    """Every held-out reply of the test newcomers, numbered as the results number them."""

    def __init__(self, corpus: Corpus, results: Results) -> None:
        self.corpus, self.results = corpus, results
        self.places = [(s, n) for s in corpus.newcomers for n in range(len(corpus.rows(s, True)))]

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for s in self.corpus.newcomers for pair in self.corpus.held_out(s)]

    def among(self, friends: str | None = None) -> Ints:
        """The rows whose speaker's number of friends is in that one of FRIEND_COUNTS."""
        least, most = FRIEND_COUNTS[friends] if friends else (0, math.inf)
        counts = np.array([len(self.corpus.friends(speaker)) for speaker, _ in self.places])
        return np.flatnonzero((least <= counts) & (counts <= most))

    def leads(self, first: str, second: str) -> Floats:
        """For each row, how many bits `first` saves over `second` on the real reply."""
        a, b = (self.results.replies[s].statistics["likelihood"][:, 0] for s in (first, second))
        per_byte = b[:, 0] / b[:, 2].clip(1) - a[:, 0] / a[:, 2].clip(1)
        # Two tokenizers may cut a long reply at different places.
        saved: Floats = per_byte * np.minimum(a[:, 2], b[:, 2]) / math.log(2)
        return saved

    def containing(self, rows: Ints, text: str) -> Ints:
        """Those whose query, real reply or speaker has the text, in any letter case."""

        def has(row: int) -> bool:
            pair, handle = self.pairs[row], self.corpus.handle(self.places[row][0])
            return text.strip().casefold() in f"{pair.query}\n{pair.response}\n{handle}".casefold()

        return np.array(list(filter(has, rows)), np.int64)

    def stored(self, row: int, system: str, marked: Overlaps) -> Answer | None:
        """What the system replied when it was evaluated."""
        result = self.results.replies.get(system)
        if not (result and result.written[row]):
            return None
        origin = self.results.origin(system)
        reply = tuple(marked(result.written[row][0], self.pairs[row].query))
        sampling = Sampling(reply_seed(*self.places[row]))
        bits = result.bits_per_byte(row)
        return Answer(system, self.results.name(system), origin.digest, sampling, reply, bits)

    def case(self, row: int, systems: Sequence[str]) -> Case:
        corpus, speaker = self.corpus, self.places[row][0]
        marked = Overlaps(corpus, corpus.newcomer(speaker))
        answers = tuple(filter(None, (self.stored(row, system, marked) for system in systems)))
        return Case(corpus.name, speaker, corpus.handle(speaker), self.pairs[row], answers)
