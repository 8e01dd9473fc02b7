"""The metrics on the text of replies: overlap with the real ones, variety, copying and style.

Each function gives a row of statistics for each reply, which `metrics` turns into a score. It takes
the whole test set, as NIST, CIDEr and Dist-n weigh an n-gram by how rare it is there.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cache, lru_cache
from itertools import chain

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from core.data.corpus import Corpus
from core.data.words import WORD
from core.evaluation.intervals import Floats
from core.evaluation.metrics import STYLE_CEILING, first_is_least, means, ratios, rivals

Words = Sequence[str]
Ngram = tuple[str, ...]

# This tokenizer splits Chinese into characters, and all else as BLEU's usual `13a` does.
_tokenize = TokenizerZh()

_ORDERS = (1, 2, 3, 4)
_SIGMA = 6  # of CIDEr-D's penalty for a difference in length
STOP_WORDS = 100
_LEXICON_TEXTS = 20_000
COPIED_RUN = 5  # words; shorter runs are mostly stock phrases
_NGRAMS = (2, 4)  # characters in style match, with a space on both sides of each word
_TIE = 1e-9  # in a cosine


def words(text: str) -> Words:
    """Split text into lower-case words for the metrics. A punctuation mark counts as a word."""
    pieces = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return [word for piece in pieces for word in _split(piece)]


@lru_cache(2**17)  # the tokenizer is slow, and most of what stands between spaces recurs
def _split(piece: str) -> Words:
    if piece.isascii() and piece.isalnum():
        return [piece]
    # The tokenizer looks at both neighbours of a mark, so "at 5." needs something after it.
    spaced: str = _tokenize(f"_ {piece} _")
    return spaced.split()[1:-1]


def slide(text: Words, n: int) -> Iterator[Ngram]:
    """The n-grams of a text, in order."""
    return zip(*[text[start:] for start in range(n)], strict=False)


def ngrams(text: Words, n: int) -> Counter[Ngram]:
    return Counter(slide(text, n))


def bleu(replies: Sequence[Words], real: Sequence[Words]) -> Floats:
    """BLEU's counts, by sacrebleu: matches and n-grams of each order, and then the two lengths."""
    counter = BLEU(tokenize="none", force=True)
    each = (
        counter.corpus_score([" ".join(reply)], [[" ".join(truth)]])
        for reply, truth in zip(replies, real, strict=True)
    )
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in each], float)


def nist(replies: Sequence[Words], real: Sequence[Words]) -> Floats:
    """NIST's counts: the matches' bits, the n-grams of each order, and the real reply's length."""
    seen: Counter[Ngram] = Counter({(): sum(map(len, real))})
    for truth in real:
        for n in _ORDERS:
            seen.update(ngrams(truth, n))

    def row(reply: Words, truth: Words) -> list[float]:
        shared = (ngrams(reply, n) & ngrams(truth, n) for n in _ORDERS)
        bits = [sum(k * math.log2(seen[g[:-1]] / seen[g]) for g, k in s.items()) for s in shared]
        return [*bits, *(max(0, len(reply) - n + 1) for n in _ORDERS), len(truth)]

    return np.array([row(*pair) for pair in zip(replies, real, strict=True)], float)


def cider(replies: Sequence[Words], real: Sequence[Words]) -> Floats:
    """CIDEr-D as pycocoevalcap computes it, from 0 to 10."""
    holding = Counter(gram for truth in real for n in _ORDERS for gram in ngrams(truth, n))

    def weighted(text: Words, n: int) -> dict[Ngram, float]:
        counts = ngrams(text, n).items()
        return {gram: k * math.log(len(real) / max(1, holding[gram])) for gram, k in counts}

    def clipped_cosine(reply: dict[Ngram, float], truth: dict[Ngram, float]) -> float:
        shared = sum(min(reply.get(gram, 0), weight) * weight for gram, weight in truth.items())
        return shared and shared / (math.hypot(*reply.values()) * math.hypot(*truth.values()))

    def one(reply: Words, truth: Words) -> float:
        cosines = [clipped_cosine(weighted(reply, n), weighted(truth, n)) for n in _ORDERS]
        penalty = math.exp(-((len(reply) - len(truth)) ** 2) / (2 * _SIGMA**2))
        return 10 * penalty * sum(cosines) / len(cosines)

    return means([one(*pair) for pair in zip(replies, real, strict=True)])


def distinct(replies: Sequence[Words], n: int) -> Floats:
    """Per-reply statistics for Dist-n: distinct n-grams over all n-grams, across the replies."""
    grams = [ngrams(reply, n) for reply in replies]
    uses = Counter(chain.from_iterable(counts.elements() for counts in grams))
    # Each n-gram's one point is shared out among its uses. The score is then a sum over replies,
    # and a resample that draws a speaker twice does not count them as repeating themselves.
    points = [sum(k / uses[gram] for gram, k in counts.items()) for counts in grams]
    return ratios(points, [counts.total() for counts in grams])


def copy_rate(replies: Sequence[Words], sources: Sequence[Set[Ngram]]) -> Floats:
    """Statistics for the share of words inside a `COPIED_RUN`-gram from that reply's `sources`."""

    def copied(reply: Words, runs: Set[Ngram]) -> int:
        starts = (at for at, run in enumerate(slide(reply, COPIED_RUN)) if run in runs)
        return len({at + offset for at in starts for offset in range(COPIED_RUN)})

    counts = [copied(*pair) for pair in zip(replies, sources, strict=True)]
    return ratios(counts, [len(reply) for reply in replies])


def searchable(texts: Sequence[Words]) -> str:
    """Join texts into space-padded lines, so that a substring search can match whole words only."""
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
    """Stop words and TF-IDF weights, taken from a corpus's own text so as to suit any language."""

    def __init__(self, texts: Sequence[Words], stop_words: int = STOP_WORDS) -> None:
        counts = Counter(filter(_is_word, chain.from_iterable(texts)))
        stop = {word for word, _ in counts.most_common(stop_words)}
        self.everyday = {word for word, _ in counts.most_common(5 * stop_words)}
        self._is_content = cache(lambda word: word not in stop and _is_word(word))
        self._texts = list(map(self.content, texts))

    def content(self, text: Words) -> Words:
        """The words of a text, without stop words and punctuation."""
        return list(filter(self._is_content, text))

    def grounding_f1(
        self, replies: Sequence[Words], queries: Sequence[Words], histories: Sequence[Words]
    ) -> Floats:
        """Grd-F1: the F1 of each reply's content words against those of its speaker's history.

        A word that is also in the query does not count as a match.
        """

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


def style_match(
    corpus: Corpus, speakers: Sequence[str], written: Sequence[Sequence[str]]
) -> dict[str, Floats]:
    """The statistics of style match, for each seed's replies and for these speakers' real ones.

    Style match is whether a reply is written more like its speaker's real ones than like others'.
    It needs only text, so it can be worked out from stored replies, and for anyone's system.
    """
    styles = _styles(corpus, tuple(speakers))
    by_seed = [styles.match(replies) for replies in zip(*written, strict=True)]
    return {"style_match": np.stack(by_seed, axis=1), STYLE_CEILING: styles.ceiling[:, None]}


class _Styles:
    """Character n-gram TF-IDF profiles of newcomers' held-out replies, for style match.

    No system can have copied those replies. A reply to a speaker's nth query is compared with all
    but the nth real reply of each speaker. So a real reply takes the same test as a system's does,
    and is never compared with itself.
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
        """The statistics of style match, for one reply to each held-out query."""
        vectors = self._tfidf.transform(map(_without_words_of, self._queries, replies))
        cosines = [vectors.multiply(self._profiles[rows]).sum(axis=1) for rows in self._compared]
        return first_is_least(-np.array([np.ravel(row) for row in cosines]), _TIE)


_styles = lru_cache(2)(_Styles)


def _without_words_of(query: str, reply: str) -> str:
    """Blank out the query's words in a reply, so that echoing a query can't identify a speaker."""
    asked = {word.casefold() for word in re.findall(WORD, query)}
    return re.sub(WORD, lambda word: " " if word[0].casefold() in asked else word[0], reply)
