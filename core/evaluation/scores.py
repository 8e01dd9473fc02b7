"""Runs a system on some newcomers, and gathers the statistics of every metric."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.evaluation import overlap, style
from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import means
from core.evaluation.plan import reply_seed
from core.evaluation.result import Result
from core.evaluation.store import Origin
from core.evaluation.words import Ngram, Words, ngrams, words
from core.learning import lanes
from core.systems.persona import Persona, Score
from core.systems.system import System

R = TypeVar("R")

SEEDS = 3  # replies sampled for each query
_RIVALS = 9
# A pretrained model's every pass costs fifty of a small one's, so it gets fewer.
_LM_SEEDS = 1
_LM_MATCHED = 1  # of a speaker's replies, as each is read ten times


def origin(system: System) -> Origin:
    card, recipe = system.card, system.recipe
    parameters = card.parameters + system._model.backbone.frozen
    weights = card.fingerprint, card.digest, card.config.preset, parameters
    tuned = card.alpha, card.inner_steps, recipe.backbone.bound, card.habits, card.sharpness
    fields = card.system, recipe.name, *weights, *tuned, card.phrases
    return Origin(*fields)


def likelihood(
    system: System, speakers: Sequence[str], friends: Friends = "real", shots: int | None = None
) -> Result:
    """Perplexity and bits per byte alone, which need no sampling."""
    corpus, card = system.corpus, system.card
    if shots is not None:
        # The support loss is a mean, so one reply would else move the weights as far as ten do.
        system = replace(system, card=replace(card, alpha=card.alpha * shots / corpus.shots))
    newcomers = [corpus.newcomer(speaker, shots=shots, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    scores = _each_persona(system, newcomers, lambda n, persona: persona.score(held_out[n]))
    return _result(corpus, speakers, scores)


def measure(system: System, speakers: Sequence[str], friends: Friends = "real") -> Result:
    """Every metric."""
    corpus = system.corpus
    newcomers = [corpus.newcomer(speaker, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    # For each speaker, their replies' losses under their own persona and then under the rivals'.
    # Where nothing adapts, all personas are one and the same, and the rivals' rows just repeat.
    rivals = min(_RIVALS, len(speakers) - 1)
    pretrained = system.recipe.backbone.pretrained
    runs, matched = (_LM_SEEDS, _LM_MATCHED) if pretrained else (SEEDS, corpus.shots)
    losses = [np.zeros((rivals + 1, len(pairs))) for pairs in held_out]

    def examine(number: int, persona: Persona) -> tuple[list[Score], list[tuple[str, ...]]]:
        own = persona.score(held_out[number])
        losses[number][0 if system.recipe.personal else slice(None)] = _nats(own)
        others = [(number + n) % len(speakers) for n in range(1, rivals + 1)]
        if system.recipe.personal and others:
            nats = iter(_nats(persona.score([p for n in others for p in held_out[n][:matched]])))
            for offset, other in enumerate(others, start=1):
                losses[other][offset, :matched] = [next(nats) for _ in held_out[other][:matched]]
        return own, _write(persona, speakers[number], held_out[number], runs)

    scores, replies = zip(*_each_persona(system, newcomers, examine), strict=True)
    written = list(chain.from_iterable(replies))
    result = _result(corpus, speakers, scores)
    counted = np.concatenate([np.arange(len(pairs)) < matched for pairs in held_out])
    match = speaker_match(np.hstack(losses)) * counted[:, None]
    statistics = {**result.statistics, "speaker_match": match[:, None]}
    statistics |= on_text(corpus, speakers, newcomers, written)
    if system.recipe.memory:  # it takes a search of all that friends wrote, which only these read
        statistics["longest_run"] = _longest_runs(corpus, newcomers, held_out, written)
    return replace(result, statistics=statistics, written=written)


def _longest_runs(
    corpus: Corpus,
    newcomers: Sequence[Newcomer],
    asked: Sequence[Sequence[Pair]],
    written: Sequence[Sequence[str]],
) -> Floats:
    @cache
    def lines(speaker: str) -> str:
        texts = corpus.texts(corpus.pairs.response[corpus.rows(speaker)])
        return style.searchable(list(map(words, texts)))

    theirs = zip(newcomers, asked, strict=True)
    friends = [list(map(lines, newcomer.friends)) for newcomer, pairs in theirs for _ in pairs]
    by_seed = (list(map(words, texts)) for texts in zip(*written, strict=True))
    return np.stack([style.longest_runs(replies, friends) for replies in by_seed], axis=1)


def speaker_match(losses: Floats) -> Floats:
    """`losses` is [persona, reply], with the reply's own speaker's persona first.

    A tie is shared, so a system that ignores the speaker scores what guessing does.
    """
    best = losses <= losses.min(axis=0) + 1e-4  # a batch's rounding must not break a tie
    return means(best[0] / best.sum(axis=0))


def _each_persona(
    system: System, newcomers: Sequence[Newcomer], work: Callable[[int, Persona], R]
) -> list[R]:
    """`work` gets each newcomer's number and persona, perhaps from two threads at once."""
    at_once = system._at_once if lanes.worth_it(system._model.device, system._dtype) else 1
    done = lanes.each(lambda pair: work(*pair), enumerate(system.personas(newcomers)), at_once)
    title = system.card.system
    return list(tqdm(done, title, len(newcomers), leave=False, disable=None, unit="newcomer"))


def _nats(scores: Sequence[Score]) -> list[float]:
    return [sum(score.losses) for score in scores]


def _result(corpus: Corpus, speakers: Sequence[str], scores: Sequence[Sequence[Score]]) -> Result:
    rows = [[(sum(s.losses), len(s.losses), s.bytes)] for s in chain.from_iterable(scores)]
    counts = list(map(len, scores))
    friends = np.repeat([len(corpus.friends(speaker)) for speaker in speakers], counts)
    statistics = {"likelihood": np.array(rows)}
    return Result(np.repeat(speakers, counts), friends, statistics, [()] * len(rows))


def _write(
    persona: Persona, speaker: str, pairs: Sequence[Pair], runs: int
) -> list[tuple[str, ...]]:
    """That many replies to each query."""
    seeds = [reply_seed(speaker, n) for n in range(runs * len(pairs))]
    replies = persona.replies([*pairs] * runs, seeds)
    return [tuple(replies[row :: len(pairs)]) for row in range(len(pairs))]


def on_text(
    corpus: Corpus,
    speakers: Sequence[str],
    newcomers: Sequence[Newcomer],
    written: Sequence[Sequence[str]],
    asked: Sequence[Sequence[Pair]] = (),
) -> dict[str, Floats]:
    """The statistics of the metrics on replies to the held-out pairs, or to each one's `asked`."""

    @cache
    def said(speaker: str) -> list[Words]:
        return list(map(words, corpus.texts(corpus.pairs.response[corpus.rows(speaker)])))

    @cache
    def runs(speaker: str) -> set[Ngram]:
        return {run for text in said(speaker) for run in ngrams(text, style.COPIED_RUN)}

    real, queries, histories, sources = [], [], [], []
    asked = asked or list(map(corpus.held_out, speakers))
    for speaker, newcomer, pairs in zip(speakers, newcomers, asked, strict=True):
        real += [words(pair.response) for pair in pairs]
        queries += [words(pair.query) for pair in pairs]
        histories += [list(chain.from_iterable(said(speaker)))] * len(pairs)
        sources += [runs(speaker).union(*map(runs, newcomer.friends))] * len(pairs)
    lexicon = style.lexicon(corpus)

    runs_of_replies = [list(map(words, texts)) for texts in zip(*written, strict=True)]
    by_seed = [
        {
            "bleu": overlap.bleu(replies, real),
            "nist": overlap.nist(replies, real),
            "cider": overlap.cider(replies, real),
            "dist1": style.distinct(replies, 1),
            "dist2": style.distinct(replies, 2),
            "length": means([len(reply) for reply in replies]),
            "grd_f1": lexicon.grounding_f1(replies, queries, histories),
            "toksim": lexicon.token_similarity(replies, histories),
            "copy_rate": style.copy_rate(replies, sources),
        }
        for replies in runs_of_replies
    ]
    return {name: np.stack([seed[name] for seed in by_seed], axis=1) for name in by_seed[0]}
