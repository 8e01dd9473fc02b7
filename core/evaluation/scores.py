"""Runs a system on some newcomers, and gathers the statistics of every metric."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice

import numpy as np

from core import VERSION, download, workspace
from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.data.handles import stable_hash
from core.evaluation import overlap, style, style_match
from core.evaluation.bootstrap import Floats
from core.evaluation.metrics import RIVALS, first_is_least, means
from core.evaluation.origin import Origin
from core.evaluation.plan import evaluation_settings, reply_seed
from core.evaluation.result import Result
from core.evaluation.words import Ngram, Words, slide, words
from core.evaluation.workers import each_newcomer
from core.systems.persona import Persona
from core.systems.recipe import FLOORS
from core.systems.recipes import budget
from core.systems.system import System
from core.systems.together import replies_together

Likelihood = tuple[float, int, int]  # of one real reply: its nats, its tokens and its bytes
# Of one persona: the likelihoods of its own speaker's replies, the nats of its rivals', and its own
# replies to each query. These are plain lists, so that JSON can hold them.
Examined = tuple[list[Likelihood], list[float], Sequence[Sequence[str]]]


def origin(system: System) -> Origin:
    card, recipe, settings = system.card, system.recipe, system.card.config
    lm = system.language_model
    small = f"bpe-{settings['vocabulary']}" if settings and not lm else ""
    return Origin(
        system=card.system,
        name=recipe.name,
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
        tokenizer=lm or small,
        bound=recipe.bound,
        lm=lm,
        revision=card.revision,
        lm_version=download.version(lm) if lm else "",
        sampling=system.sampling,
        precision=system.precision,
        search=card.search,
        version=VERSION,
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
    likelihoods = each_newcomer([system], newcomers, partial(_score, held_out))
    return _result(corpus, speakers, {"likelihood": _statistics(likelihoods)})


def measure(system: System, speakers: Sequence[str], friends: Friends = "real") -> Result:
    """Every metric that the system can have."""
    return measure_together([system], speakers, friends)[0]


def measure_together(
    systems: Sequence[System],
    speakers: Sequence[str],
    friends: Friends = "real",
    resumable: bool = False,
) -> list[Result]:
    """`measure` for systems of one backbone. Heads share the language model's passes.

    If it is `resumable`, the workspace keeps each newcomer's part until all are measured.
    """
    corpus = systems[0].corpus
    for system in systems:
        system.prepare(speakers)
    newcomers = [corpus.newcomer(speaker, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    rivals = [_rivals(system, len(speakers)) for system in systems]
    effort = systems[0].recipe.effort
    matched = effort.matched_replies or corpus.shots
    examine = partial(_examine, speakers, held_out, rivals, matched, effort.sampled_replies)
    journal = None
    if resumable:
        name = stable_hash(repr([[origin(system).id for system in systems], friends, speakers]))
        journal = workspace.results_folder(corpus.name) / "unfinished" / f"{name:x}.journal"
    by_newcomer = each_newcomer(systems, newcomers, examine, journal)

    results = []
    for system, examined in zip(systems, zip(*by_newcomer, strict=True), strict=True):
        likelihoods, as_rival, replies = zip(*examined, strict=True)
        written = list(map(tuple, chain.from_iterable(replies)))
        statistics = on_text(corpus, speakers, newcomers, written)
        if system.has_likelihood:
            match = _speaker_match(likelihoods, as_rival, matched)
            statistics |= {"likelihood": _statistics(likelihoods), "speaker_match": match}
        if system.recipe.memory:  # it searches all that friends wrote, which only these read
            statistics["longest_run"] = _longest_runs(corpus, newcomers, held_out, written)
        result = style_match.added(corpus, _result(corpus, speakers, statistics), written)
        # A floor's replies are the corpus's own text, which no bundled file may hold.
        results.append(
            result if system.recipe.group == FLOORS else replace(result, written=written)
        )
    return results


def of_replies(corpus: Corpus, speakers: Sequence[str], replies: Sequence[str]) -> Result:
    """The metrics on text, given one reply to each of these speakers' held-out pairs."""
    written = [(reply,) for reply in replies]
    statistics = on_text(corpus, speakers, list(map(corpus.newcomer, speakers)), written)
    result = replace(_result(corpus, speakers, statistics), written=written)
    return style_match.added(corpus, result, written)


def _rivals(system: System, speakers: int) -> int | None:
    """How many other speakers' replies each persona scores. None if it can score no reply."""
    if not system.has_likelihood:
        return None
    # Where all personas are one and the same, they need not read others' replies.
    differ = system.recipe.adaptation or system.recipe.uses_friends
    return min(RIVALS, speakers - 1) if differ else 0


def _examine(
    speakers: Sequence[str],
    held_out: Sequence[Sequence[Pair]],
    rivals: Sequence[int | None],
    matched: int,
    runs: int,
    number: int,
    personas: Sequence[Persona],
) -> list[Examined]:
    """Score each persona on its speaker's held-out replies and on rivals', and sample its replies.

    Its rivals are the next speakers in order, of whom it reads the first `matched` replies.
    """
    pairs, examined = held_out[number], list[Examined]()
    seeds = [reply_seed(speakers[number], n) for n in range(runs * len(pairs))]
    sampled = replies_together(personas, [*pairs] * runs, seeds)
    for persona, count, replies in zip(personas, rivals, sampled, strict=True):
        by_query = [replies[row :: len(pairs)] for row in range(len(pairs))]
        if count is None:
            examined.append(([], [], by_query))
            continue
        others = (held_out[(number + n) % len(held_out)][:matched] for n in range(1, count + 1))
        likelihoods = _score(held_out, number, [persona])
        as_rival = [sum(score.losses) for score in persona.score(list(chain(*others)))]
        examined.append((likelihoods, as_rival, by_query))
    return examined


def _score(
    held_out: Sequence[Sequence[Pair]], number: int, personas: Sequence[Persona]
) -> list[Likelihood]:
    return [(sum(s.losses), len(s.losses), s.bytes) for s in personas[0].score(held_out[number])]


def _speaker_match(
    likelihoods: Sequence[Sequence[Likelihood]], as_rival: Sequence[Sequence[float]], matched: int
) -> Floats:
    """The statistics of speaker match, from what `_examine` gave for each speaker."""
    offsets = range(1, min(RIVALS + 1, len(likelihoods)))
    # For each speaker, their replies' losses under their own persona and then under the rivals'.
    losses = [np.tile(np.array(own)[:, 0], (len(offsets) + 1, 1)) for own in likelihoods]
    for number, nats in enumerate(map(iter, as_rival)):
        for offset in offsets if as_rival[number] else ():
            row = losses[(number + offset) % len(losses)][offset, :matched]
            row[:] = list(islice(nats, len(row)))
    counted = np.concatenate([np.arange(len(own)) < matched for own in likelihoods])
    match: Floats = (speaker_match(np.hstack(losses)) * counted[:, None])[:, None]
    return match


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


def _statistics(likelihoods: Sequence[Sequence[Likelihood]]) -> Floats:
    return np.array(list(chain(*likelihoods)), float)[:, None]


def _result(corpus: Corpus, speakers: Sequence[str], statistics: dict[str, Floats]) -> Result:
    counts = [len(corpus.rows(speaker, held_out=True)) for speaker in speakers]
    friends = np.repeat([len(corpus.friends(speaker)) for speaker in speakers], counts)
    return Result(np.repeat(speakers, counts), friends, statistics, [()] * sum(counts))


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
