"""Floors: systems that repeat someone's real reply. A model has to beat them to be worth having."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from core.data.corpus import Corpus, Newcomer, Pair
from core.data.handles import stable_hash
from core.data.history import Search
from core.settings import Sampling
from core.systems.persona import Persona
from core.systems.system import System
from core.workspace.runs import Card

_VERSION = 1  # stands in for the weights' digest: raise it when a floor's replies change


@dataclass(frozen=True, eq=False)
class Retrieval(System):
    @classmethod
    def on(cls, corpus: Corpus, system: str) -> "Retrieval":
        digest = f"{stable_hash(f'{system} {_VERSION}'):016x}"
        card = Card(system, corpus.name, corpus.fingerprint, {}, finished=True, digest=digest)
        return cls(card, corpus, None)

    def steps(
        self, newcomers: Sequence[Newcomer], steps: int, alpha: float
    ) -> Iterator[list[Persona]]:
        candidates = WRITERS[str(self.recipe.writer)]
        yield [_Retrieving(self.corpus, candidates(self, newcomer)) for newcomer in newcomers]


@dataclass(frozen=True, eq=False, repr=False)
class _Retrieving(Persona):
    """Gives the candidate's response whose query is the most similar, by TF-IDF.

    The seed breaks ties. Without any candidate, it picks among all training replies.
    """

    corpus: Corpus
    candidates: Sequence[Pair]

    def generate(
        self, pairs: Sequence[Pair], seeds: Sequence[int], options: Sampling, streamed: bool
    ) -> Iterator[list[str]]:
        rngs, corpus = list(map(np.random.default_rng, seeds)), self.corpus
        if not self.candidates:
            rows = [rng.integers(corpus.training_pairs) for rng in rngs]
            yield corpus.texts(corpus.pairs.response[rows])
            return
        search = Search([pair.query for pair in self.candidates])
        cosines = search.similarities([pair.query for pair in pairs])
        best = (np.flatnonzero(row == row.max()) for row in cosines)
        yield [self.candidates[rng.choice(t)].response for rng, t in zip(rngs, best, strict=True)]


# From a recipe's `writer` to the pairs that it may pick from.
WRITERS: dict[str, Callable[[System, Newcomer], Sequence[Pair]]] = {
    "random": lambda system, newcomer: (),
    "own replies": lambda system, newcomer: newcomer.support,
    "friends' replies": System.friends_pairs,
}
