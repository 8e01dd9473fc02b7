"""Every metric of a system on some newcomers."""

from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
from tqdm import tqdm

from core.data.corpus import Corpus, Friends, Newcomer
from core.data.handles import stable_hash
from core.evaluation import likelihood, overlap, style
from core.evaluation.bootstrap import Measure
from core.evaluation.words import Ngram, Words, ngrams, words
from core.systems.persona import Persona, Score
from core.systems.system import System

SEEDS = 3  # replies sampled for each query
_RIVALS = 9
_LEXICON_TEXTS = 20_000


def measure(
    system: System, speakers: Sequence[str], friends: Friends = "real"
) -> dict[str, Measure]:
    """Each metric by name, with a row of statistics for each speaker."""
    corpus = system.corpus
    newcomers = [corpus.newcomer(speaker, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    rivals = min(_RIVALS, len(speakers) - 1)
    # For each speaker, their replies' scores under their own persona and then under the rivals'.
    scores: list[dict[int, list[Score]]] = [{} for _ in speakers]
    written: list[list[Words]] = [[] for _ in range(SEEDS)]
    personas = tqdm(system.personas(newcomers), system.card.system, len(speakers), disable=None)
    for number, persona in enumerate(personas):
        for offset in range(rivals + 1):
            other = (number + offset) % len(speakers)
            scores[other][offset] = persona.score(held_out[other])
        queries = list(held_out[number])
        for replies, more in zip(written, _write(persona, speakers[number], queries), strict=True):
            replies += more

    owners = np.repeat(np.arange(len(speakers)), [len(pairs) for pairs in held_out])
    found = _on_text(corpus, speakers, newcomers, written)
    found["speaker_match"] = likelihood.speaker_match(
        [[theirs[offset] for offset in range(rivals + 1)] for theirs in scores]
    )
    by_speaker = {name: each.by_speaker(owners) for name, each in found.items()}
    return likelihood.measures(np.array([likelihood.totals(s[0]) for s in scores])) | by_speaker


def _write(persona: Persona, speaker: str, queries: list[str]) -> list[list[Words]]:
    """SEEDS replies to each query. No two share a seed, or all would lean to the same words."""
    seeds = [stable_hash(f"{speaker} {n}") % 2**32 for n in range(SEEDS * len(queries))]
    replies = list(map(words, persona.replies(queries * SEEDS, seeds)))
    return [replies[start : start + len(queries)] for start in range(0, len(seeds), len(queries))]


def _on_text(
    corpus: Corpus,
    speakers: Sequence[str],
    newcomers: Sequence[Newcomer],
    written: Sequence[Sequence[Words]],
) -> dict[str, Measure]:
    """The metrics on sampled replies, averaged over the seeds, with a row for each query."""

    @cache
    def said(speaker: str) -> list[Words]:
        return list(map(words, corpus.texts(corpus.pairs.response[corpus.rows(speaker)])))

    @cache
    def runs(speaker: str) -> set[Ngram]:
        return {run for text in said(speaker) for run in ngrams(text, style.COPIED_RUN)}

    real, queries, histories, sources = [], [], [], []
    for speaker, newcomer in zip(speakers, newcomers, strict=True):
        pairs = corpus.held_out(speaker)
        real += [words(pair.response) for pair in pairs]
        queries += [words(pair.query) for pair in pairs]
        histories += [list(chain.from_iterable(said(speaker)))] * len(pairs)
        sources += [runs(speaker).union(*map(runs, newcomer.friends))] * len(pairs)
    stride = max(1, corpus.training_pairs // _LEXICON_TEXTS)
    sample = corpus.texts(corpus.pairs.response[: corpus.training_pairs : stride])
    lexicon = style.Lexicon(list(map(words, sample)))

    by_seed = [
        overlap.bleu(replies, real)
        | {
            "nist": overlap.nist(replies, real),
            "cider": overlap.cider(replies, real),
            "dist1": style.distinct(replies, 1),
            "dist2": style.distinct(replies, 2),
            "length": Measure.mean([len(reply) for reply in replies]),
            "grd_f1": lexicon.grounding_f1(replies, queries, histories),
            "toksim": lexicon.token_similarity(replies, histories),
            "copy_rate": style.copy_rate(replies, sources),
        }
        for replies in written
    ]
    return {name: Measure.average([seed[name] for seed in by_seed]) for name in by_seed[0]}
