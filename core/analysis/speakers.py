"""Speakers on a map of their embeddings: where they lie, their communities, and their words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
from sklearn.preprocessing import normalize

from core.data.corpus import Corpus, Newcomer
from core.evaluation.bootstrap import Floats
from core.evaluation.embeddings import some_training_speakers
from core.evaluation.words import words
from core.systems.model_system import ModelSystem

_NEIGHBOURS = 5
_TEXTS = 5000  # that stand for a group, or for everyone


@dataclass(frozen=True, eq=False)
class Map:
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
        """The training speakers by their first two principal components, which takes no fitting."""
        speakers = some_training_speakers(system.corpus)
        unit = normalize(system.embeddings(speakers))
        left, spread, _ = np.linalg.svd(unit - unit.mean(0), full_matrices=False)
        return cls(speakers, (left * spread)[:, :2].astype(float), "PCA", system)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {speaker: row for row, speaker in enumerate(self.speakers)}

    def journey(self, speaker: str) -> tuple[Floats | None, Floats | None]:
        """Where the speaker lies from their own replies alone, and with their friends."""
        after = self.points[self.rows[speaker]] if speaker in self.rows else None
        if not self.system or self.system.corpus.role(speaker) == "training":
            return None, after
        newcomer = self.system.corpus.newcomer(speaker)
        before = self._place(replace(newcomer, friends=()))
        return before, self._place(newcomer) if after is None else after

    def _place(self, newcomer: Newcomer) -> Floats | None:
        """Among its nearest training speakers, as fitting a map anew would move everyone."""
        assert self.system
        around = [self.system.neighbourhood(newcomer.friends)]
        (h,) = self.system.newcomer_embeddings([newcomer], around)
        if not h.any():  # a system that knows nothing without friends
            return None
        nearest = np.argsort(-self._trained @ h)[:_NEIGHBOURS]
        centre: Floats = np.median(self.points[nearest], axis=0)
        return centre

    @cached_property
    def _trained(self) -> Floats:
        assert self.system
        unit: Floats = normalize(self.system.embeddings(some_training_speakers(self.system.corpus)))
        return unit


def communities(corpus: Corpus) -> dict[str, int]:
    """By Louvain's method on the graph alone. Community 0 is the largest."""
    numbers = corpus.graph.communities.tolist()
    return {speaker: n for speaker, n in zip(corpus.speakers, numbers, strict=True) if n >= 0}


def typical_words(corpus: Corpus, speakers: Sequence[str], count: int = 20) -> list[str]:
    """Those that the group says most above everyone's rate, measured in standard deviations."""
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
