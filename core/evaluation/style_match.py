"""Style match: whether a reply is written more like its speaker's real ones than like others'.

It needs only text, so it can be worked out from stored replies, and for anyone's system.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from core.data.corpus import Corpus
from core.data.history import WORD
from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import STYLE_CEILING, first_is_least, rivals
from core.evaluation.result import Result

_NGRAMS = (2, 4)  # characters, with a space on both sides of each word
_TIE = 1e-9  # in a cosine


def added(corpus: Corpus, result: Result, written: Sequence[Sequence[str]]) -> Result:
    """The result with the style match of these replies, and with that of the real ones."""
    styles = _styles(corpus, tuple(dict.fromkeys(result.speakers.tolist())))
    by_seed = [styles.match(replies) for replies in zip(*written, strict=True)]
    found = {"style_match": np.stack(by_seed, axis=1), STYLE_CEILING: styles.ceiling[:, None]}
    return replace(result, statistics={**result.statistics, **found})


class _Styles:
    """How these newcomers write, by their held-out replies, which no system can have copied.

    A reply to a speaker's nth query is compared with all but the nth real reply of each speaker.
    So a real reply takes the same test as a system's does, and never meets itself.
    """

    def __init__(self, corpus: Corpus, speakers: Sequence[str]) -> None:
        held_out = [corpus.held_out(speaker) for speaker in speakers]
        self._queries = [pair.query for pairs in held_out for pair in pairs]
        real = [pair.response for pairs in held_out for pair in pairs]
        own_words = list(map(_without_words_of, self._queries, real))
        self._tfidf = TfidfVectorizer(
            analyzer="char_wb", ngram_range=_NGRAMS, lowercase=False, sublinear_tf=True
        )
        # The last text keeps the vocabulary from being empty, as it is if all only echo queries.
        vectors = self._tfidf.fit_transform([*own_words, "_"])[:-1]

        counts = np.array([len(pairs) for pairs in held_out])
        others = sparse.block_diag([1 - np.eye(count) for count in counts], "csr")
        self._profiles = normalize(others @ vectors)
        speaker, starts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
        place = np.arange(len(speaker)) - starts[speaker]
        lineup = (speaker + np.arange(rivals(len(counts)) + 1)[:, None]) % len(counts)
        self._compared = starts[lineup] + place % counts[lineup]  # [own and rivals, reply]
        self.ceiling = self.match(real)

    def match(self, replies: Sequence[str]) -> Floats:
        """The statistics of one reply to each query."""
        vectors = self._tfidf.transform(map(_without_words_of, self._queries, replies))
        cosines = [vectors.multiply(self._profiles[rows]).sum(axis=1) for rows in self._compared]
        return first_is_least(-np.array([np.ravel(row) for row in cosines]), _TIE)


_styles = lru_cache(2)(_Styles)


def _without_words_of(query: str, reply: str) -> str:
    """An echo of the query would tell the speaker by what they were asked."""
    asked = {word.casefold() for word in re.findall(WORD, query)}
    return re.sub(WORD, lambda word: " " if word[0].casefold() in asked else word[0], reply)
