"""Runs a system on some newcomers, and gathers the statistics of every metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from core import VERSION, download, workspace
from core.data.corpus import Corpus, Friends, Newcomer, Pair
from core.data.handles import stable_hash
from core.evaluation import text_metrics
from core.evaluation.intervals import Floats
from core.evaluation.metrics import first_is_least, means, rivals
from core.evaluation.origin import Origin
from core.evaluation.plan import evaluation_settings, reply_seed
from core.evaluation.result import Result
from core.evaluation.text_metrics import Ngram, Words, slide, words
from core.evaluation.workers import each_newcomer
from core.systems.hyperparameters import hyperparameters
from core.systems.outside import Outside
from core.systems.persona import Persona, Score
from core.systems.recipe import RETRIEVERS
from core.systems.system import System
from core.systems.together import replies_together

Likelihood = tuple[float, int, int]  # of one real reply: its nats, its tokens and its bytes
# Of one persona: the likelihoods of its own speaker's replies, the nats of its rivals', and its own
# replies to each query. These are plain lists, so that JSON can hold them.
Examined = tuple[list[Likelihood], list[float], Sequence[Sequence[str]]]

STRENGTHS = (0.0, 1.0, 2.0, 3.0, 5.0)
_STRENGTH_NEWCOMERS = 30  # the first test newcomers only, as each replies at every strength


@dataclass(frozen=True)
class Job:
    """One system to measure, under one control on friends."""

    system: System
    friends: Friends = "real"
    sampled: bool = True  # False measures only the likelihoods

    @property
    def matched(self) -> int:
        """How many replies of each speaker count in its speaker match."""
        most = self.system.recipe.effort.matched_replies
        # The match scores each reply ten times, and an outside system may be paid by the call.
        if not (self.sampled and self.system.has_likelihood) or isinstance(self.system, Outside):
            return 0
        return self.system.corpus.shots if most is None else most


def origin(system: System) -> Origin:
    """Record all that this system's scores depend on."""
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
        settings={"preset": settings["preset"], **hyperparameters(card.system, settings)}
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
    """Measure perplexity and bits per byte alone, which need no sampling."""
    corpus, card = system.corpus, system.card
    system.prepare(speakers)
    if shots is not None:
        # The support loss is a mean, so one reply would else move the weights as far as ten do.
        system = replace(system, card=replace(card, alpha=card.alpha * shots / corpus.shots))
    newcomers = [corpus.newcomer(speaker, shots=shots, friends=friends) for speaker in speakers]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    likelihoods = each_newcomer([system], [newcomers], partial(_score, held_out))
    statistics = _statistics(likelihoods, isinstance(system, Outside))
    return _result(corpus, speakers, {"likelihood": statistics})


def measure(system: System, speakers: Sequence[str], friends: Friends = "real") -> Result:
    """Measure every metric that the system can have, on these newcomers."""
    return measure_together([Job(system, friends)], speakers)[0]


def measure_together(
    jobs: Sequence[Job], speakers: Sequence[str], resumable: bool = False
) -> list[Result]:
    """The results of jobs on one corpus, a newcomer at a time, so that they share a model's passes.

    If it is `resumable`, the workspace keeps each newcomer's part until all are measured.
    """
    systems, corpus = [job.system for job in jobs], jobs[0].system.corpus
    for system in systems:
        system.prepare(speakers)
    newcomers = [[corpus.newcomer(s, friends=job.friends) for s in speakers] for job in jobs]
    held_out = [corpus.held_out(speaker) for speaker in speakers]
    journal = None
    if resumable:
        names = [(origin(job.system).id, job.friends, job.sampled) for job in jobs]
        name = f"{stable_hash(repr([names, speakers])):x}.journal"
        journal = workspace.results_folder(corpus.name) / "unfinished" / name
    examine = partial(_examine, jobs, speakers, held_out)
    by_job = zip(*each_newcomer(systems, newcomers, examine, journal), strict=True)
    return list(map(partial(_summed_up, speakers, held_out), jobs, newcomers, by_job))


def of_replies(
    corpus: Corpus, speakers: Sequence[str], replies: Sequence[str], scored: Sequence[Score] = ()
) -> Result:
    """Measure replies that were written elsewhere, one to each of these speakers' held-out pairs.

    `scored` has the same system's losses on the real replies, if it gave them.
    """
    written = [(reply,) for reply in replies]
    statistics = on_text(corpus, speakers, list(map(corpus.newcomer, speakers)), written)
    if scored:
        statistics["likelihood"] = _statistics([list(map(_likelihood, scored))], outside=True)
    result = replace(_result(corpus, speakers, statistics), written=written)
    return text_metrics.with_style_match(corpus, result, written)


def _examine(
    jobs: Sequence[Job],
    speakers: Sequence[str],
    held_out: Sequence[Sequence[Pair]],
    number: int,
    personas: Sequence[Persona],
) -> list[Examined]:
    """Sample each persona's replies, and score it on its speaker's real ones and on rivals'.

    Its rivals are the next nine speakers in order.
    """
    pairs, runs = held_out[number], jobs[0].system.recipe.effort.sampled_replies
    seeds = [reply_seed(speakers[number], n) for n in range(runs * len(pairs))]
    sampled = [persona for job, persona in zip(jobs, personas, strict=True) if job.sampled]
    written, examined = iter(replies_together(sampled, [*pairs] * runs, seeds)), list[Examined]()
    of_rivals = [held_out[(number + n) % len(held_out)] for n in _offsets(len(held_out))]
    for job, persona in zip(jobs, personas, strict=True):
        replies, recipe = next(written) if job.sampled else [], job.system.recipe
        likelihoods = _score(held_out, number, [persona]) if job.system.has_likelihood else []
        as_rival = []
        # Where all personas are one and the same, they need not read others' replies.
        if job.matched and (recipe.adaptation or recipe.uses_friends):
            others = [pair for rival in of_rivals for pair in rival[: job.matched]]
            as_rival = [sum(score.losses) for score in persona.score(others)]
        by_query = [replies[row :: len(pairs)] for row in range(len(pairs))]
        examined.append((likelihoods, as_rival, by_query))
    return examined


def _summed_up(
    speakers: Sequence[str],
    held_out: Sequence[Sequence[Pair]],
    job: Job,
    newcomers: Sequence[Newcomer],
    examined: Sequence[Examined],
) -> Result:
    """A job's result, from what `_examine` gave for each of these speakers."""
    system, corpus = job.system, job.system.corpus
    likelihoods, as_rival, replies = zip(*examined, strict=True)
    statistics = {}
    if system.has_likelihood:
        statistics["likelihood"] = _statistics(likelihoods, isinstance(system, Outside))
    if not job.sampled:
        return _result(corpus, speakers, statistics)
    if job.matched:
        statistics["speaker_match"] = _speaker_match(likelihoods, as_rival, job.matched)
    written = list(map(tuple, chain.from_iterable(replies)))
    statistics |= on_text(corpus, speakers, newcomers, written)
    if system.recipe.memory:  # it takes a search of all that friends wrote, which only these read
        statistics["longest_run"] = _longest_runs(corpus, newcomers, held_out, written)
    result = text_metrics.with_style_match(corpus, _result(corpus, speakers, statistics), written)
    # Retrieved replies are the corpus's own text, which no bundled file may hold.
    return result if system.recipe.group == RETRIEVERS else replace(result, written=written)


def _offsets(speakers: int) -> range:
    return range(1, rivals(speakers) + 1)


def _score(
    held_out: Sequence[Sequence[Pair]], number: int, personas: Sequence[Persona]
) -> list[Likelihood]:
    return list(map(_likelihood, personas[0].score(held_out[number])))


def _likelihood(score: Score) -> Likelihood:
    return sum(score.losses), len(score.losses), score.bytes


def _speaker_match(
    likelihoods: Sequence[Sequence[Likelihood]], as_rival: Sequence[Sequence[float]], matched: int
) -> Floats:
    """The statistics of speaker match, from what `_examine` gave for each speaker."""
    offsets = _offsets(len(likelihoods))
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
        return text_metrics.searchable(list(_said(corpus, speaker)))

    with_pairs = zip(newcomers, asked, strict=True)
    friends = [list(map(lines, newcomer.friends)) for newcomer, pairs in with_pairs for _ in pairs]
    by_seed = (list(map(words, texts)) for texts in zip(*written, strict=True))
    return np.stack([text_metrics.longest_runs(replies, friends) for replies in by_seed], axis=1)


def speaker_match(losses: Floats) -> Floats:
    """Whether each reply is likeliest under its own persona, the first of [persona, reply]."""
    return first_is_least(losses, tie=1e-4)  # a batch's rounding must not break a tie


def _said(corpus: Corpus, speaker: str) -> Iterator[Words]:
    return map(words, corpus.texts(corpus.pairs.response[corpus.rows(speaker)]))


def _statistics(likelihoods: Sequence[Sequence[Likelihood]], outside: bool) -> Floats:
    """The statistics of each speaker's likelihoods. An `outside` system's tokens are not known."""
    rows: Floats = np.array(list(chain(*likelihoods)), float) * (1, not outside, 1)
    return rows[:, None]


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
    wanted = {
        run for reply in chain(*runs_of_replies) for run in slide(reply, text_metrics.COPIED_RUN)
    }

    @cache
    def runs(speaker: str) -> set[Ngram]:
        by_text = (slide(text, text_metrics.COPIED_RUN) for text in _said(corpus, speaker))
        return wanted.intersection(chain.from_iterable(by_text))

    real, queries, histories, sources = [], [], [], []
    asked = asked or list(map(corpus.held_out, speakers))
    for speaker, newcomer, pairs in zip(speakers, newcomers, asked, strict=True):
        real += [words(pair.response) for pair in pairs]
        queries += [words(pair.query) for pair in pairs]
        histories += [list(chain.from_iterable(_said(corpus, speaker)))] * len(pairs)
        sources += [runs(speaker).union(*map(runs, newcomer.friends))] * len(pairs)
    lexicon = text_metrics.lexicon(corpus)

    by_seed = [
        {
            "bleu": text_metrics.bleu(replies, real),
            "nist": text_metrics.nist(replies, real),
            "cider": text_metrics.cider(replies, real),
            "dist1": text_metrics.distinct(replies, 1),
            "dist2": text_metrics.distinct(replies, 2),
            "length": means([len(reply) for reply in replies]),
            "grd_f1": lexicon.grounding_f1(replies, queries, histories),
            "toksim": lexicon.token_similarity(replies, histories),
            "copy_rate": text_metrics.copy_rate(replies, sources),
        }
        for replies in runs_of_replies
    ]
    return {name: np.stack([seed[name] for seed in by_seed], axis=1) for name in by_seed[0]}


def over_strengths(system: System) -> pa.Table:
    """Measure what each persona strength buys in consistency and costs in fluency, a row for each.

    Consistency is style match, which reads the text alone. Fluency is the bits per byte that the
    replies cost the same system when it knows nobody, and so is better when lower.
    """
    corpus = system.corpus
    speakers, nobody = corpus.newcomers[:_STRENGTH_NEWCOMERS], system.persona(Newcomer(), steps=0)
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    written: dict[float, list[Pair]] = {strength: [] for strength in STRENGTHS}
    for speaker, persona in zip(speakers, personas, strict=True):
        pairs = corpus.held_out(speaker)
        seeds = [reply_seed(speaker, n) for n in range(len(pairs))]
        for strength, kept in written.items():
            replies = persona.replies(pairs, seeds, strength=strength)
            kept += (
                replace(pair, response=text) for pair, text in zip(pairs, replies, strict=True)
            )

    owners = np.repeat(speakers, [len(corpus.held_out(speaker)) for speaker in speakers])
    rows = []
    for strength, answered in written.items():
        costs = [[_likelihood(score)] for score in nobody.score(answered)]
        texts = [(pair.response,) for pair in answered]
        result = Result(owners, np.zeros(len(owners), int), {"likelihood": np.array(costs)}, texts)
        result = text_metrics.with_style_match(corpus, result, texts)
        estimates = {metric: vars(result.estimate(metric)) for metric in ("style_match", "bpb")}
        rows.append({"strength": strength, "newcomers": len(speakers), **estimates})
    return pa.Table.from_pylist(rows)
