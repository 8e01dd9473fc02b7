"""What each training step sees. A pure function of seed and step, so resuming needs no state."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from core.data.graph import FAN_OUT, Neighbourhood
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import TrainingTokens
from core.errors import UserError

if TYPE_CHECKING:  # scikit-learn takes a second to import
    from core.data.retrieval import Retriever

_WINDOW = 8  # an episode spans at most 8 K consecutive replies


@dataclass(frozen=True)
class Episode:
    """A training speaker, posed as a newcomer."""

    speaker: int
    support: list[Example]
    query: list[Example]
    neighbourhood: Neighbourhood
    negatives: Ints  # random speakers, for Eq. 1
    cold: bool  # start from a newcomer's blank vector, not from the speaker's trained one


class Sampler:
    def __init__(
        self, tokens: TrainingTokens, seed: int, retriever: "Retriever | None" = None
    ) -> None:
        self.tokens, self._retriever = tokens, retriever
        self._corpus = corpus = tokens.corpus
        self._seed = seed
        counts = np.diff(corpus.starts)[: len(corpus.training_speakers)]
        # A square root: even odds would repeat quiet speakers' few replies until they are learnt
        # by heart, and odds by activity would show little but the hubs.
        self._odds = np.cumsum(np.sqrt(counts) * (counts >= 2 * corpus.shots))
        self._epoch, self._order = -1, np.arange(0)
        if not self._odds[-1]:
            raise UserError(
                f"No training speaker of {corpus.name} has {2 * corpus.shots} replies. "
                "Import it again with a lower --shots."
            )

    def pairs(self, step: int, count: int) -> list[Example]:
        """The next pairs of a pass over all training pairs, shuffled anew each time."""
        size = self._corpus.training_pairs
        count = min(count, size)
        epoch, batch = divmod(step, size // count)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([self._seed, 0, epoch]).permutation(size)
        return self.tokens.examples(self._order[batch * count : (batch + 1) * count])

    def episode(self, step: int, slot: int, negatives: int, cold_share: float) -> Episode:
        """Each slot of a batch has its own stream, so a rank draws its share and no more."""
        corpus, shots = self._corpus, self._corpus.shots
        rng = np.random.default_rng([self._seed, 1, step, slot])
        speaker = int(np.searchsorted(self._odds, rng.random() * self._odds[-1], side="right"))

        # As for a newcomer, both sets are runs of consecutive replies with a gap between them.
        first, end = corpus.starts[speaker : speaker + 2]
        span = rng.integers(2 * shots, min(end - first, _WINDOW * shots) + 1)
        window = rng.integers(first, end - span + 1) + np.arange(span)
        support, query = rng.permutation([window[:shots], window[-shots:]])

        # Newcomers have few friends, so a cold episode keeps 1 to 25 of them, mostly few.
        cold = bool(rng.random() < cold_share)
        few = round(FAN_OUT[0] ** rng.random())
        around = corpus.graph.sample(speaker, few if cold else FAN_OUT[0], rng)

        def examples(rows: Ints) -> list[Example]:
            found = self.tokens.examples(rows)
            return self._retriever(found, around.friends, speaker) if self._retriever else found

        others = rng.integers(len(corpus.training_speakers), size=negatives)
        return Episode(speaker, examples(support), examples(query), around, others, cold)
