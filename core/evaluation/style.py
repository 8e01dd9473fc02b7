"""How varied replies are, and how like their speaker's earlier ones."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cache, lru_cache
from itertools import chain

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from core.data.corpus import Corpus
from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import means, ratios
from core.evaluation.words import Ngram, Words, ngrams, slide, words

STOP_WORDS = 100
_LEXICON_TEXTS = 20_000
COPIED_RUN = 5  # words; shorter runs are mostly stock phrases


def distinct(replies: Sequence[Words], n: int) -> Floats:
    """Dist-n: the share of all the replies' n-grams that differ."""
    grams = [ngrams(reply, n) for reply in replies]
    uses = Counter(chain.from_iterable(counts.elements() for counts in grams))
    # Each n-gram's one point is shared out among its uses. The score is then a sum over replies,
    # and a resample that draws a speaker twice does not count them as repeating themselves.
    points = [sum(k / uses[gram] for gram, k in counts.items()) for counts in grams]
    return ratios(points, [counts.total() for counts in grams])


def copy_rate(replies: Sequence[Words], sources: Sequence[Set[Ngram]]) -> Floats:
    """The share of words that lie in a run of COPIED_RUN found among that reply's `sources`."""

    def copied(reply: Words, runs: Set[Ngram]) -> int:
        starts = (at for at, run in enumerate(slide(reply, COPIED_RUN)) if run in runs)
        return len({at + offset for at in starts for offset in range(COPIED_RUN)})

    counts = [copied(*pair) for pair in zip(replies, sources, strict=True)]
    return ratios(counts, [len(reply) for reply in replies])


def searchable(texts: Sequence[Words]) -> str:
    """A line for each text, with a space on both sides of every word."""
    return "".join(f" {' '.join(text)} \n" for text in texts)


def longest_runs(replies: Sequence[Words], sources: Sequence[Sequence[str]]) -> Floats:
    """The most words in a row that each reply shares with a line of its `searchable` sources."""

    def longest(reply: Words, texts: Sequence[str]) -> int:
        best = start = 0
        while start + best < len(reply):
            run = f" {' '.join(reply[start : start + best + 1])} "
            if any(run in text for text in texts):
                best += 1
            else:
                start += 1
        return best

    return means([longest(*pair) for pair in zip(replies, sources, strict=True)])


class Lexicon:
    """A corpus's stop words and word weights. They come from its text, so any language has them."""

    def __init__(self, texts: Sequence[Words], stop_words: int = STOP_WORDS) -> None:
        counts = Counter(filter(_is_word, chain.from_iterable(texts)))
        stop = {word for word, _ in counts.most_common(stop_words)}
        self.everyday = {word for word, _ in counts.most_common(5 * stop_words)}
        self._is_content = cache(lambda word: word not in stop and _is_word(word))
        self._texts = list(map(self.content, texts))

    def content(self, text: Words) -> Words:
        return list(filter(self._is_content, text))

    def grounding_f1(
        self, replies: Sequence[Words], queries: Sequence[Words], histories: Sequence[Words]
    ) -> Floats:
        """Grd-F1. A match is a word of the reply that is in the history and not in the query."""

        def one(reply: Words, query: Words, history: Words) -> float:
            said, known = set(self.content(reply)), set(self.content(history))
            return 2 * len((said & known) - set(query)) / max(1, len(said) + len(known))

        return means([one(*row) for row in zip(replies, queries, histories, strict=True)])

    def token_similarity(self, replies: Sequence[Words], histories: Sequence[Words]) -> Floats:
        """TokSim: the TF-IDF cosine between a reply and its speaker's history."""
        texts = [*self._texts, *histories]  # so that a word which only a newcomer uses counts too
        if not any(map(self.content, texts)):
            return means([0.0] * len(replies))
        weigh = TfidfVectorizer(analyzer=self.content).fit(texts).transform
        return means(np.ravel(weigh(replies).multiply(weigh(histories)).sum(axis=1)))


@lru_cache(2)
def lexicon(corpus: Corpus) -> Lexicon:
    stride = max(1, corpus.training_pairs // _LEXICON_TEXTS)
    sample = corpus.texts(corpus.pairs.response[: corpus.training_pairs : stride])
    return Lexicon(list(map(words, sample)))


def _is_word(word: str) -> bool:
    return word.isalnum() or any(map(str.isalnum, word))
