"""How much replies have in common with the real ones: BLEU, NIST and CIDEr.

Each takes the whole test set, as NIST and CIDEr weigh an n-gram by how rare it is there.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics.bleu import BLEU

from core.evaluation.bootstrap import Floats, Measure
from core.evaluation.words import Ngram, Words, ngrams

_ORDERS = (1, 2, 3, 4)
_SIGMA = 6  # of CIDEr-D's penalty for a difference in length


def bleu(replies: Sequence[Words], real: Sequence[Words]) -> dict[str, Measure]:
    """BLEU-1 to 4, from 0 to 100."""
    counter = BLEU(tokenize="none", force=True)
    each = (
        counter.corpus_score([" ".join(reply)], [[" ".join(truth)]])
        for reply, truth in zip(replies, real, strict=True)
    )
    rows = np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in each], float)

    def up_to(n: int) -> Measure:
        def score(totals: Floats) -> float:
            t = totals.astype(int).tolist()
            return BLEU.compute_bleu(t[:n], t[4 : 4 + n], t[8], t[9], "exp", None, False, n).score

        return Measure(rows, lambda totals: np.apply_along_axis(score, -1, totals))

    return {f"bleu{n}": up_to(n) for n in _ORDERS}


def nist(replies: Sequence[Words], real: Sequence[Words]) -> Measure:
    """NLTK's `corpus_nist` of order 4, except that an order which no reply reaches adds 0."""
    seen: Counter[Ngram] = Counter({(): sum(map(len, real))})
    for truth in real:
        for n in _ORDERS:
            seen.update(ngrams(truth, n))

    def row(reply: Words, truth: Words) -> list[float]:
        shared = (ngrams(reply, n) & ngrams(truth, n) for n in _ORDERS)
        bits = [sum(k * math.log2(seen[g[:-1]] / seen[g]) for g, k in s.items()) for s in shared]
        return [*bits, *(max(0, len(reply) - n + 1) for n in _ORDERS), len(truth)]

    def score(totals: Floats) -> Floats:
        precision = (totals[..., :4] / totals[..., 4:8].clip(1)).sum(-1)
        length = (totals[..., 4] / totals[..., 8].clip(1)).clip(1e-9, 1)
        # Replies two thirds as long as the real ones lose half their score.
        result: Floats = precision * 0.5 ** (np.log(length) / np.log(1.5)) ** 2
        return result

    return Measure(np.array([row(*pair) for pair in zip(replies, real, strict=True)], float), score)


def cider(replies: Sequence[Words], real: Sequence[Words]) -> Measure:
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

    return Measure.mean([one(*pair) for pair in zip(replies, real, strict=True)])
