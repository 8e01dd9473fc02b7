"""Looks up speakers' past replies as text, and searches texts by TF-IDF similarity."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from core.data.corpus import Corpus, Pair
from core.data.words import tf_idf

PER_FRIEND = 200  # their latest pairs, so that a busy friend costs no more than another


@dataclass(frozen=True)
class History:
    """Looks up a speaker's replies in a corpus, each with the message that it answers.

    Held-out and withheld replies are left out, unless `whole` is set, as it is for a chat.
    """

    corpus: Corpus
    until: int | None = None  # only the messages before this row
    whole: bool = False  # also held-out and withheld replies, and messages that answer nobody

    def latest(self, speakers: Iterable[str]) -> list[Pair]:
        """The latest `PER_FRIEND` pairs of each of these speakers, joined into one list."""
        return [pair for each in speakers for pair in self.pairs(each, slice(-PER_FRIEND, None))]

    def pairs(self, speaker: str, part: slice = slice(None)) -> list[Pair]:
        """A slice of the speaker's pairs, earliest first. The query is "" if there was none."""
        corpus = self.corpus
        if self.whole and corpus.role(speaker) != "added":
            authors = corpus.files.table("messages", ["speaker"])["speaker"]
            id = corpus.speakers[corpus.number(speaker)]
            is_own = pc.equal(authors, id).fill_null(False).to_numpy()
            parents, responses = corpus.parents[is_own], np.flatnonzero(is_own)
            queries = np.where(is_own[parents], -1, parents)  # nobody answers themselves
        else:
            rows = corpus.rows(speaker)
            queries, responses = corpus.pairs.query[rows], corpus.pairs.response[rows]
        if self.until is not None:
            queries, responses = queries[responses < self.until], responses[responses < self.until]
        queries, responses = queries[part], responses[part]
        texts = zip(queries, corpus.texts(queries.clip(0)), corpus.texts(responses), strict=True)
        return [Pair(query if row >= 0 else "", response) for row, query, response in texts]


class Search:
    """Finds the texts that are nearest to a message, by the TF-IDF cosine of their words."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._tfidf = tf_idf()
        # The last text keeps the vocabulary from being empty, as it is where no text has a word.
        self._vectors = self._tfidf.fit_transform([*texts, "_"])[:-1]

    def similarities(self, messages: Sequence[str]) -> np.ndarray:
        """The cosine of each message with each text, as [messages, texts]."""
        cosines: np.ndarray = (self._vectors @ self._tfidf.transform(messages).T).T.toarray()
        return cosines

    def nearest(self, message: str, k: int, least: float = 0.0) -> list[int]:
        """The indices of the k texts nearest to a message, best first, with a cosine ≥ `least`."""
        (cosines,) = self.similarities([message])
        return [n for n in np.argsort(-cosines, kind="stable")[:k].tolist() if cosines[n] >= least]
