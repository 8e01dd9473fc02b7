"""Runs a system on some newcomers, and gathers the statistics of every metric."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice

import numpy as np

from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.evaluation import overlap, style, style_match
from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import RIVALS, first_is_least, means
from core.evaluation.plan import evaluation_settings, reply_seed
from core.evaluation.result import Result
from core.evaluation.store import Origin
from core.evaluation.words import Ngram, Words, slide, words
from core.evaluation.workers import each_persona
from core.systems.persona import Persona, Score
from core.systems.recipe import FLOORS
from core.systems.recipes import budget
from core.systems.system import System

Replies = tuple[str, ...]  # to one query
Write = Callable[[int, Persona], list[Replies]]  # from a newcomer's number and persona


def origin(system: System) -> Origin:
    card, how, settings = system.card, system.recipe, system.card.config
    small = f"bpe-{settings['vocabulary']}" if settings else ""
    return Origin(
        system=card.system,
        name=how.name,
        fingerprint=card.fingerprint,
        digest=card.digest,
        alpha=card.alpha,
        inner_steps=card.inner_steps,
        processors=card.processors,
        evaluation=evaluation_settings(card.system),
        preset=settings.get("preset", ""),
        settings={"preset": settings["preset"], **budget(card.system, settings)}
        if settings
        else {},
        parameters=system.parameters,
        tokenizer=how.language_model(settings) or small,
        bound=how.bound,
    )


def likelihood(
    system: System, speakers: Sequence[str], friends: Friends = "real", shots: int | None = None
) -> Result:
    """Perplexity and bits per byte alone, which need no sampling."""
    corpus, card = system.corpus, system.card
    system.prepare(speakers)
    if shots is not None:
        # The support loss is a mean, so one reply would else move the weights as far as ten do.
        system = replace(system, card=replace(card, alpha=card.alpha * shots / corpus.shots))
    newcomers = [corpus.newcomer(speaker, shots=shots, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    scores = each_persona(system, newcomers, partial(_score, held_out))
    return _result(corpus, speakers, {"likelihood": _likelihoods(scores)})


def measure(system: System, speakers: Sequence[str], friends: Friends = "real") -> Result:
    """Every metric that the system can have."""
    corpus, effort = system.corpus, system.recipe.effort
    system.prepare(speakers)
    newcomers = [corpus.newcomer(speaker, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    write = partial(_write, speakers, held_out, effort.sampled_replies)
    if system.has_likelihood:
        replies, statistics = _with_likelihoods(system, newcomers, held_out, write)
    else:
        replies, statistics = each_persona(system, newcomers, write), {}
    written = list(chain.from_iterable(replies))
    statistics |= on_text(corpus, speakers, newcomers, written)
    if system.recipe.memory:  # it takes a search of all that friends wrote, which only these read
        statistics["longest_run"] = _longest_runs(corpus, newcomers, held_out, written)
    result = style_match.added(corpus, _result(corpus, speakers, statistics), written)
    # A floor's replies are the corpus's own text, which no bundled file may hold.
    return result if system.recipe.group == FLOORS else replace(result, written=written)


def of_replies(corpus: Corpus, speakers: Sequence[str], replies: Sequence[str]) -> Result:
    """The metrics on text, given one reply to each of these speakers' held-out pairs."""
    written = [(reply,) for reply in replies]
    statistics = on_text(corpus, speakers, list(map(corpus.newcomer, speakers)), written)
    result = replace(_result(corpus, speakers, statistics), written=written)
    return style_match.added(corpus, result, written)


def _with_likelihoods(
    system: System, newcomers: Sequence[Newcomer], held_out: Sequence[Sequence[Pair]], write: Write
) -> tuple[Sequence[list[Replies]], dict[str, Floats]]:
    """Each newcomer's replies, and the statistics of likelihood and of speaker match."""
    matched = system.recipe.effort.matched_replies or system.corpus.shots
    offsets = range(1, min(RIVALS + 1, len(newcomers)))
    # Where all personas are one and the same, they need not read others' replies.
    read = offsets if system.recipe.adaptation or system.recipe.uses_friends else range(0)
    examine = partial(_examine, held_out, read, matched, write)
    scores, as_rival, replies = zip(*each_persona(system, newcomers, examine), strict=True)
    # For each speaker, their replies' losses under their own persona and then under the rivals'.
    losses = [np.tile(_nats(own), (len(offsets) + 1, 1)) for own in scores]
    for number, nats in enumerate(map(iter, as_rival)):
        for offset in read:
            row = losses[(number + offset) % len(newcomers)][offset, :matched]
            row[:] = list(islice(nats, len(row)))
    counted = np.concatenate([np.arange(len(pairs)) < matched for pairs in held_out])
    match = speaker_match(np.hstack(losses)) * counted[:, None]
    return replies, {"likelihood": _likelihoods(scores), "speaker_match": match[:, None]}


def _score(held_out: Sequence[Sequence[Pair]], number: int, persona: Persona) -> list[Score]:
    return persona.score(held_out[number])


def _examine(
    held_out: Sequence[Sequence[Pair]],
    offsets: range,
    matched: int,
    write: Write,
    number: int,
    persona: Persona,
) -> tuple[list[Score], list[float], list[Replies]]:
    """Its own speaker's scores, its losses on those that many places on, and its replies."""
    others = [pair for n in offsets for pair in held_out[(number + n) % len(held_out)][:matched]]
    return persona.score(held_out[number]), _nats(persona.score(others)), write(number, persona)


def _longest_runs(
    corpus: Corpus,
    newcomers: Sequence[Newcomer],
    asked: Sequence[Sequence[Pair]],
    written: Sequence[Sequence[str]],
) -> Floats:
    @cache
    def lines(speaker: str) -> str:
        return style.searchable(list(_said(corpus, speaker)))

    theirs = zip(newcomers, asked, strict=True)
    friends = [list(map(lines, newcomer.friends)) for newcomer, pairs in theirs for _ in pairs]
    by_seed = (list(map(words, texts)) for texts in zip(*written, strict=True))
    return np.stack([style.longest_runs(replies, friends) for replies in by_seed], axis=1)


def speaker_match(losses: Floats) -> Floats:
    """`losses` is [persona, reply], with the reply's own speaker's persona first."""
    return first_is_least(losses, tie=1e-4)  # a batch's rounding must not break a tie


def _said(corpus: Corpus, speaker: str) -> Iterator[Words]:
    return map(words, corpus.texts(corpus.pairs.response[corpus.rows(speaker)]))


def _nats(scores: Sequence[Score]) -> list[float]:
    return [sum(score.losses) for score in scores]


def _likelihoods(scores: Sequence[Sequence[Score]]) -> Floats:
    return np.array([[(sum(s.losses), len(s.losses), s.bytes)] for s in chain(*scores)])


def _result(corpus: Corpus, speakers: Sequence[str], statistics: dict[str, Floats]) -> Result:
    counts = [len(corpus.rows(speaker, held_out=True)) for speaker in speakers]
    friends = np.repeat([len(corpus.friends(speaker)) for speaker in speakers], counts)
    return Result(np.repeat(speakers, counts), friends, statistics, [()] * sum(counts))


def _write(
    speakers: Sequence[str],
    held_out: Sequence[Sequence[Pair]],
    runs: int,
    number: int,
    persona: Persona,
) -> list[Replies]:
    """That many replies to each of a speaker's queries."""
    pairs = held_out[number]
    seeds = [reply_seed(speakers[number], n) for n in range(runs * len(pairs))]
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
    runs_of_replies = [list(map(words, texts)) for texts in zip(*written, strict=True)]
    wanted = {run for reply in chain(*runs_of_replies) for run in slide(reply, style.COPIED_RUN)}

    @cache
    def runs(speaker: str) -> set[Ngram]:
        theirs = (slide(text, style.COPIED_RUN) for text in _said(corpus, speaker))
        return wanted.intersection(chain.from_iterable(theirs))

    real, queries, histories, sources = [], [], [], []
    asked = asked or list(map(corpus.held_out, speakers))
    for speaker, newcomer, pairs in zip(speakers, newcomers, asked, strict=True):
        real += [words(pair.response) for pair in pairs]
        queries += [words(pair.query) for pair in pairs]
        histories += [list(chain.from_iterable(_said(corpus, speaker)))] * len(pairs)
        sources += [runs(speaker).union(*map(runs, newcomer.friends))] * len(pairs)
    lexicon = style.lexicon(corpus)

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
