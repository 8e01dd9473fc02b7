"""Draws each step's training data from the seed and the step alone, so resuming needs no state."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from core.data.corpus import Corpus
from core.data.graph import FAN_OUT, Neighbourhood
from core.data.memories import Archive
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import Retriever, TrainingTokens
from core.errors import UserError

_WINDOW = 8  # an episode spans at most this many times K consecutive replies, for K shots
_PLENTY = 4  # a reserved episode takes 2K of at least 4K replies, so pretraining keeps half
_FRIENDLESS = 0.1  # the share of pretraining's pairs without friends, as a newcomer may have none


@dataclass(frozen=True)
class Author:
    """A training speaker, with the sampled neighbours and negatives for their speaker vector."""

    speaker: int
    neighbourhood: Neighbourhood
    negatives: Ints  # random speakers, for Eq. 1
    cold: bool  # start from a newcomer's blank vector, not from the speaker's trained one


@dataclass(frozen=True)
class Episode(Author):
    """A training speaker who poses as a newcomer, with pairs to adapt to and to be scored on."""

    support: list[Example]
    query: list[Example]


def reserve(corpus: Corpus, share: float) -> Ints:
    """Choose up to `share` of the training pairs to keep out of pretraining, for episodes only.

    Returns pair rows as [episodes, 2, shots]. As for a newcomer, an episode's two sets are the two
    ends of a stretch of one speaker's replies. No speaker gives a second stretch until all have
    given one. The choice does not depend on the run's seed.
    """
    shots, stretches = corpus.shots, []
    rng = np.random.default_rng(0)
    for speaker in range(len(corpus.training_speakers)):
        rows = corpus.all_rows(speaker)
        if count := len(rows) // (_PLENTY * shots):
            turns = rng.permutation(count) + rng.random()
            for turn, stretch in zip(turns, np.array_split(rows, count), strict=True):
                stretches.append((turn, [stretch[:shots], stretch[-shots:]]))
    stretches.sort(key=lambda each: each[0])
    wanted = int(share * corpus.training_pairs) // (2 * shots)
    return np.array([sets for _, sets in stretches[:wanted]], np.int64).reshape(-1, 2, shots)


class Sampler:
    """Draws meta-learning episodes and pretraining batches from the training pairs.

    Up to `reserved_share` of the pairs are reserved: pretraining skips them, and episodes use no
    others. If the corpus has more pairs than a nonzero `most_pairs`, that is the limit instead.
    """

    def __init__(
        self,
        tokens: TrainingTokens,
        seed: int,
        retriever: Retriever | None = None,
        reserved_share: float = 0.0,
        most_pairs: int = 0,
    ) -> None:
        self.tokens, self._retriever = tokens, retriever
        self._corpus = corpus = tokens.corpus
        self._seed = seed
        if 0 < most_pairs < corpus.training_pairs:
            reserved_share = (most_pairs + 0.5) / corpus.training_pairs
        self._reserved = reserve(corpus, reserved_share)
        self._unreserved = np.setdiff1d(np.arange(corpus.training_pairs), self._reserved)
        self._with_retrieved = lru_cache(4096)(self._retrieve)
        counts = np.diff(corpus.starts)[: len(corpus.training_speakers)]
        # A square root: even chances would repeat quiet speakers' few replies until they are learnt
        # by heart, and chances by activity would show little but the hubs.
        self._cumulative = np.cumsum(np.sqrt(counts) * (counts >= 2 * corpus.shots))
        self._epoch, self._order = -1, np.arange(0)
        if not self._cumulative[-1]:
            raise UserError(
                f"No training speaker of {corpus.name} has {2 * corpus.shots} replies. "
                "Import it again with a lower --shots."
            )

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.tokens)

    def pairs(self, step: int, count: int) -> list[Example]:
        """A step's batch for pretraining. Each pass over the unreserved pairs is shuffled anew."""
        return self.tokens.examples(self._rows(step, count))

    def authored(
        self, step: int, count: int, negatives: int, cold_share: float
    ) -> tuple[list[Example], list[Author]]:
        """A step's batch for pretraining, as `pairs` gives it, and the author of each pair."""
        corpus, rows = self._corpus, self._rows(step, count)
        rng = np.random.default_rng([self._seed, 3, step])
        speakers = corpus.pairs.speaker[rows].tolist()
        few = (FAN_OUT[0] ** rng.random(len(rows))).round().astype(int)
        few *= rng.random(len(rows)) >= _FRIENDLESS
        around = [corpus.graph.sample(s, n, rng) for s, n in zip(speakers, few, strict=True)]
        others = rng.integers(len(corpus.training_speakers), size=(len(rows), negatives))
        cold = (rng.random(len(rows)) < cold_share).tolist()
        examples = self.tokens.examples(rows)
        if self._retriever:
            for n in np.flatnonzero(few):
                own_pairs = self._with_retrieved(speakers[n])
                examples[n] = own_pairs[rows[n] - corpus.starts[speakers[n]]]
        return examples, list(map(Author, speakers, around, others, cold))

    def _retrieve(self, speaker: int) -> list[Example]:
        """All of a speaker's examples with friends' replies added, by one search for speed."""
        assert self._retriever
        corpus = self._corpus
        examples = self.tokens.examples(corpus.all_rows(speaker))
        friends = corpus.graph.around(corpus.graph.friends(speaker)).friends
        return self._retriever(examples, friends, speaker)

    def _rows(self, step: int, count: int) -> Ints:
        size = len(self._unreserved)
        count = min(count, size)
        epoch, batch = divmod(step, size // count)
        if epoch != self._epoch:
            rng = np.random.default_rng([self._seed, 0, epoch])
            self._epoch, self._order = epoch, rng.permutation(self._unreserved)
        return self._order[batch * count : (batch + 1) * count]

    def episode_pairs(self) -> list[Example]:
        """Every example that `episode` can draw: the reserved, or all of any eligible speaker's."""
        speakers = np.flatnonzero(np.diff(self._cumulative, prepend=0))
        any_pair = np.flatnonzero(np.isin(self._corpus.pairs.speaker, speakers))
        return self.tokens.examples(self._reserved.ravel() if len(self._reserved) else any_pair)

    def episode(
        self, step: int, slot: int, negatives: int, cold_share: float, batch: int = 1
    ) -> Episode:
        """Draw episode `slot` of a step. Each slot has a seed, so a process draws only its own."""
        corpus = self._corpus
        rng = np.random.default_rng([self._seed, 1, step, slot])
        if len(self._reserved):
            support, query = self._reserved_sets(step * batch + slot)
        else:
            support, query = rng.permutation(self._any_sets(rng))
        speaker = int(corpus.pairs.speaker[support[0]])

        # Newcomers have few friends, so a cold episode keeps 1 to 25 of them, mostly few.
        cold = bool(rng.random() < cold_share)
        few = round(FAN_OUT[0] ** rng.random())
        around = corpus.graph.sample(speaker, few if cold else FAN_OUT[0], rng)

        def examples(rows: Ints) -> list[Example]:
            encoded = self.tokens.examples(rows)
            return self._retriever(encoded, around.friends, speaker) if self._retriever else encoded

        others = rng.integers(len(corpus.training_speakers), size=negatives)
        return Episode(speaker, around, others, cold, examples(support), examples(query))

    def _reserved_sets(self, number: int) -> Ints:
        """The support and query rows of the n-th episode drawn. The two sets swap in each epoch."""
        epoch, place = divmod(number, len(self._reserved))
        order = np.random.default_rng([self._seed, 4, epoch]).permutation(len(self._reserved))
        return np.roll(self._reserved[order[place]], epoch + order[place], axis=0)

    def _any_sets(self, rng: np.random.Generator) -> Ints:
        """Draw a speaker, and the first and last K rows of a random window of their pairs."""
        corpus, shots = self._corpus, self._corpus.shots
        speaker = int(
            np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1], side="right")
        )
        first, end = corpus.starts[speaker : speaker + 2]
        span = rng.integers(2 * shots, min(end - first, _WINDOW * shots) + 1)
        window = rng.integers(first, end - span + 1) + np.arange(span)
        return np.stack([window[:shots], window[-shots:]])
