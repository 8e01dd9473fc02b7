"""How much replies have in common with the real ones: BLEU, NIST and CIDEr.

Each gives a row of statistics for each reply, which `metrics` turns into a score. It takes the
whole test set, as NIST and CIDEr weigh an n-gram by how rare it is there.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import means
from core.evaluation.words import Ngram, Words, ngrams

_ORDERS = (1, 2, 3, 4)
_SIGMA = 6  # of CIDEr-D's penalty for a difference in length


def bleu(replies: Sequence[Words], real: Sequence[Words]) -> Floats:
    """sacrebleu's counts: matches and n-grams of each order, and then the two lengths."""
    counter = BLEU(tokenize="none", force=True)
    each = (
        counter.corpus_score([" ".join(reply)], [[" ".join(truth)]])
        for reply, truth in zip(replies, real, strict=True)
    )
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in each], float)


def nist(replies: Sequence[Words], real: Sequence[Words]) -> Floats:
    """The matches' bits and the n-grams of each order, and then the real reply's length."""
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

    def clipped_cosine(ours: dict[Ngram, float], theirs: dict[Ngram, float]) -> float:
        shared = sum(min(ours.get(gram, 0), weight) * weight for gram, weight in theirs.items())
        return shared and shared / (math.hypot(*ours.values()) * math.hypot(*theirs.values()))

    def one(reply: Words, truth: Words) -> float:
        cosines = [clipped_cosine(weighted(reply, n), weighted(truth, n)) for n in _ORDERS]
        penalty = math.exp(-((len(reply) - len(truth)) ** 2) / (2 * _SIGMA**2))
        return 10 * penalty * sum(cosines) / len(cosines)

    return means([one(*pair) for pair in zip(replies, real, strict=True)])
