"""Speakers on a map of their embeddings: where they lie, their communities, and their words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
from sklearn.preprocessing import normalize

from core.data.corpus import Corpus
from core.evaluation.embeddings import some_training_speakers
from core.evaluation.intervals import Floats
from core.evaluation.text_metrics import words
from core.systems.model_system import ModelSystem

_NEIGHBOURS = 5
_TEXTS = 5000  # that stand for a group, or for everyone


@dataclass(frozen=True)
class Surroundings:
    """The cosines between one speaker's embedding and training speakers', nearest first."""

    friends: dict[str, float]  # from a speaker to their cosine
    community: dict[str, float]  # the others of the speaker's own community
    strangers: dict[str, float]  # everyone else
    alone: float | None  # the cosine with the speaker's own embedding when they have no friends


@dataclass(frozen=True, eq=False)
class Map:
    """Speakers laid out in a plane by their embeddings. Training speakers come first."""

    speakers: Sequence[str]
    points: Floats  # [speakers, 2]
    method: str
    system: ModelSystem | None  # whose weights gave it, if they are here

    @classmethod
    def stored(cls, projection: pa.Table, system: ModelSystem | None) -> "Map":
        points = np.column_stack([projection["x"], projection["y"]]).astype(float)
        return cls(projection["speaker"].to_pylist(), points, "UMAP", system)

    @classmethod
    def quick(cls, system: ModelSystem) -> "Map":
        """Map the training speakers by two principal components, which is quicker than UMAP."""
        speakers = some_training_speakers(system.corpus)
        unit = normalize(system.embeddings(speakers))
        left, spread, _ = np.linalg.svd(unit - unit.mean(0), full_matrices=False)
        return cls(speakers, (left * spread)[:, :2].astype(float), "PCA", system)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {speaker: row for row, speaker in enumerate(self.speakers)}

    def journey(self, speaker: str) -> tuple[Floats | None, Floats | None]:
        """A speaker's point on the map from their own replies alone, and with their friends too."""
        before, after = _embeddings(self.system, speaker)
        end = self.points[self.rows[speaker]] if speaker in self.rows else self._place(after)
        return self._place(before), end

    def surroundings(self, speaker: str) -> Surroundings | None:
        """The true cosines around a speaker, which a flat map of everyone squeezes into a spot.

        None without the system's weights, or if it knows nothing of the speaker.
        """
        before, after = _embeddings(self.system, speaker)
        if self.system is None or after is None:
            return None
        corpus = self.system.corpus
        cosines = dict(zip(some_training_speakers(corpus), self._trained @ after, strict=True))
        if friends := corpus.friends(speaker):  # a large corpus's sample may lack them
            cosines |= zip(friends, normalize(self.system.embeddings(friends)) @ after, strict=True)
        alone = None if before is None else float(before @ after)
        community_of, groups = communities(corpus), Surroundings({}, {}, {}, alone)
        for other in sorted(cosines.keys() - {speaker}, key=lambda s: (-cosines[s], s)):
            near = speaker in community_of and community_of.get(other) == community_of[speaker]
            group = groups.community if near else groups.strangers
            (groups.friends if other in friends else group)[other] = float(cosines[other])
        return groups

    def _place(self, embedding: Floats | None) -> Floats | None:
        """Put an embedding among its nearest training speakers, as a new fit would move them."""
        if embedding is None:
            return None
        nearest = np.argsort(-self._trained @ embedding)[:_NEIGHBOURS]
        return np.median(self.points[nearest], axis=0)

    @cached_property
    def _trained(self) -> Floats:
        """The unit embeddings of the map's training speakers."""
        assert self.system
        return normalize(self.system.embeddings(some_training_speakers(self.system.corpus)))


@lru_cache(8)
def _embeddings(system: ModelSystem | None, speaker: str) -> tuple[Floats | None, Floats | None]:
    """A speaker's unit embedding without their friends, and with them. A zero one is None.

    A training speaker has only the second, as their own vector was trained among their friends.
    """
    if system is None:
        return None, None
    if system.corpus.role(speaker) == "training":
        return None, normalize(system.embeddings([speaker]))[0]
    newcomer = system.corpus.newcomer(speaker)
    both = [replace(newcomer, friends=()), newcomer]
    around = [system.neighbourhood(each.friends) for each in both]
    before, after = normalize(system.newcomer_embeddings(both, around))
    return before if before.any() else None, after if after.any() else None


def communities(corpus: Corpus) -> dict[str, int]:
    """The number of each speaker's community in the graph, if any. 0 is the largest."""
    numbers = corpus.graph.communities.tolist()
    return {speaker: n for speaker, n in zip(corpus.speakers, numbers, strict=True) if n >= 0}


def typical_words(corpus: Corpus, speakers: Sequence[str], count: int = 20) -> list[str]:
    """The words that a group says most above everyone's rate, in standard deviations."""
    group, everyone = _counts(corpus, speakers), _usual(corpus)
    rate = group.total() / max(1, everyone.total())

    def excess(word: str) -> float:
        expected = rate * (everyone[word] + 1)
        return float((group[word] - expected) / np.sqrt(group[word] + expected))

    return [word for word in sorted(group, key=excess, reverse=True)[:count] if excess(word) > 0]


@lru_cache(2)
def _usual(corpus: Corpus) -> Counter[str]:
    return _counts(corpus, corpus.training_speakers)


def _counts(corpus: Corpus, speakers: Sequence[str]) -> Counter[str]:
    rows = np.concatenate([np.zeros(0, np.int64), *map(corpus.rows, speakers)])
    texts = corpus.texts(corpus.pairs.response[rows[:: 1 + len(rows) // _TEXTS]])
    return Counter(word for text in texts for word in words(text) if word.isalpha())
