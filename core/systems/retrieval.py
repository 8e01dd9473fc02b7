"""Retrieval baselines repeat someone's real reply. A model has to beat them to be worth having."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from core.data.corpus import Corpus, Newcomer, Pair
from core.data.history import Search
from core.systems.persona import Persona, ReplyRequest
from core.systems.system import System, untrained_card

_VERSION = 1  # stands in for the weights' digest: raise it when a baseline's replies change


class Retrieval(System):
    """A baseline that replies with a real response: the speaker's, a friend's or a random one."""

    @classmethod
    def on(cls, corpus: Corpus, system: str) -> "Retrieval":
        return cls(untrained_card(corpus, system, f"{system} {_VERSION}".encode()), corpus, None)

    def reading(self, newcomer: Newcomer) -> Persona:
        own = newcomer.support if self.recipe.reads_support else ()
        friends = self.friends_pairs(newcomer) if self.recipe.reads_friends_messages else ()
        return _Retrieving(self.corpus, [*own, *friends])


@dataclass(frozen=True, eq=False, repr=False)
class _Retrieving(Persona):
    """A persona that gives the response of the candidate with the most similar query, by TF-IDF.

    The seed breaks ties. Without any candidate, it picks among all training replies.
    """

    corpus: Corpus
    candidates: Sequence[Pair]

    def generate(self, request: ReplyRequest, others: Sequence[Self]) -> Iterator[list[str]]:
        rngs, corpus = list(map(np.random.default_rng, request.seeds)), self.corpus
        if not self.candidates:
            rows = [rng.integers(corpus.training_pairs) for rng in rngs]
            yield corpus.texts(corpus.pairs.response[rows])
            return
        search = Search([pair.query for pair in self.candidates])
        cosines = search.similarities([pair.query for pair in request.pairs])
        best = (np.flatnonzero(row == row.max()) for row in cosines)
        yield [self.candidates[rng.choice(t)].response for rng, t in zip(rngs, best, strict=True)]
