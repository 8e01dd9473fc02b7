"""Runs a system on some newcomers, and gathers the statistics of every metric."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from core.evaluation.origin import Origin, card_fields, evaluation_settings
from core.evaluation.plan import reply_seed
from core.evaluation.result import Result
from core.evaluation.text_metrics import COPIED_RUN, Ngram, Words, slide, words
from core.evaluation.workers import each_newcomer
from core.systems.condition import Condition
from core.systems.outside import Outside
from core.systems.persona import Persona, Score, replies_together
from core.systems.recipe import RETRIEVERS
from core.systems.system import System

Likelihood = tuple[float, int, int]  # of one real reply: its nats, its tokens and its bytes
# What one persona gave: the likelihoods of its own speaker's real replies, the nats of its rivals',
# and its own replies to each query. These are plain lists, so that a journal can hold them as JSON.
Examined = tuple[list[Likelihood], list[float], Sequence[Sequence[str]]]

STRENGTHS = (0.0, 1.0, 2.0, 3.0, 5.0)
_STRENGTH_NEWCOMERS = 30  # the first test newcomers only, as each replies at every strength


@dataclass(frozen=True)
class Job:
    """One system to measure, and what it is told of the newcomers."""

    system: System
    friends: Friends = "real"
    sampled: bool = True  # False measures only the likelihoods
    shots: int | None = None  # None is a whole support set

    @property
    def condition(self) -> Condition:
        return Condition(self.system.card.system, None, self.friends, self.shots)

    @property
    def adapting(self) -> System:
        """The job's system, with α scaled by the share of a full support set that it is given."""
        if self.shots is None:
            return self.system
        # The support loss is a mean, so one reply would else move the weights as far as ten do.
        alpha = self.system.card.alpha * self.shots / self.system.corpus.shots
        return self.system.with_card(alpha=alpha)

    @property
    def matched(self) -> int:
        """How many replies of each speaker count in speaker match, or 0 if that is not measured."""
        most = self.system.recipe.effort.matched_replies
        # The match scores each reply ten times, and an outside system may be paid by the call.
        if not (self.sampled and self.system.has_likelihood) or isinstance(self.system, Outside):
            return 0
        return self.system.corpus.shots if most is None else most


def origin(system: System) -> Origin:
    """Record all that this system's scores depend on."""
    card, lm = system.card, system.language_model
    return Origin(
        **card_fields(card),
        name=system.recipe.name,
        evaluation=evaluation_settings(card.system),
        preset=card.config.get("preset", ""),
        parameters=system.parameters,
        tokenizer=lm or (f"bpe-{card.config['vocabulary']}" if card.config else ""),
        bound=system.recipe.bound,
        lm=lm,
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
    return measure_together([Job(system, friends, False, shots)], speakers)[0]


def measure(system: System, speakers: Sequence[str], friends: Friends = "real") -> Result:
    """Measure every metric that the system can have, on these newcomers."""
    return measure_together([Job(system, friends)], speakers)[0]


def measure_together(
    jobs: Sequence[Job], speakers: Sequence[str], resumable: bool = False
) -> list[Result]:
    """Measure several jobs on one corpus, and return a result for each.

    All jobs take a newcomer before any goes on, so that they share a language model's passes. If
    `resumable`, a journal in the workspace keeps each newcomer's scores until all are measured.
    """
    systems, corpus = [job.adapting for job in jobs], jobs[0].system.corpus
    for system in systems:
        system.store_states(speakers)
    newcomers = [
        [corpus.newcomer(s, shots=job.shots, friends=job.friends) for s in speakers] for job in jobs
    ]
    journal = None
    if resumable:
        names = [(origin(job.system).id, job.friends, job.sampled) for job in jobs]
        name = f"{stable_hash(repr([names, speakers])):x}.journal"
        journal = workspace.results_folder(corpus.name) / "unfinished" / name
    examined = each_newcomer(systems, newcomers, partial(_examine, jobs, speakers), journal)
    return list(map(partial(_summed_up, speakers), jobs, newcomers, zip(*examined, strict=True)))


def of_replies(
    corpus: Corpus, speakers: Sequence[str], replies: Sequence[str], scored: Sequence[Score] = ()
) -> Result:
    """Measure replies that were written elsewhere, one to each of these speakers' held-out pairs.

    `scored` has the same system's losses on the real replies, if it gave them.
    """
    written = [(reply,) for reply in replies]
    statistics = on_text(corpus, speakers, list(map(corpus.newcomer, speakers)), written)
    statistics |= text_metrics.style_match(corpus, speakers, written)
    if scored:
        statistics["likelihood"] = _statistics(map(_likelihood, scored), outside=True)
    return _result(corpus, speakers, statistics, written)


def _examine(
    jobs: Sequence[Job], speakers: Sequence[str], number: int, personas: Sequence[Persona]
) -> list[Examined]:
    """For one speaker, score and sample each job's persona, and return an `Examined` for each.

    The speaker is `speakers[number]`. For speaker match, a persona also scores the real replies of
    its rivals, who are the next nine speakers in order, or all the others if there are fewer.
    """
    corpus, runs = jobs[0].system.corpus, jobs[0].system.recipe.effort.sampled_replies
    pairs = corpus.held_out(speakers[number])
    seeds = [reply_seed(speakers[number], n) for n in range(runs * len(pairs))]
    sampled = [persona for job, persona in zip(jobs, personas, strict=True) if job.sampled]
    written = iter(replies_together(sampled, [*pairs] * runs, seeds) if sampled else ())
    others = [speakers[(number + n + 1) % len(speakers)] for n in range(rivals(len(speakers)))]
    examined = list[Examined]()
    for job, persona in zip(jobs, personas, strict=True):
        replies, recipe = next(written) if job.sampled else [], job.system.recipe
        own, of_rivals = persona.score(pairs) if job.system.has_likelihood else [], []
        # A system that ignores the speaker ties with every rival, so it need not score them.
        if job.matched and (recipe.adaptation or recipe.uses_friends):
            matched = [pair for rival in others for pair in corpus.held_out(rival)[: job.matched]]
            of_rivals = [sum(score.losses) for score in persona.score(matched)]
        by_query = [replies[row :: len(pairs)] for row in range(len(pairs))]
        examined.append((list(map(_likelihood, own)), of_rivals, by_query))
    return examined


def _summed_up(
    speakers: Sequence[str], job: Job, newcomers: Sequence[Newcomer], examined: Sequence[Examined]
) -> Result:
    """Build a job's `Result` from what `_examine` returned for each speaker."""
    system, corpus = job.system, job.system.corpus
    likelihoods, of_rivals, replies = zip(*examined, strict=True)
    statistics, written = {}, list(map(tuple, chain(*replies)))
    if system.has_likelihood:
        statistics["likelihood"] = _statistics(chain(*likelihoods), isinstance(system, Outside))
    if job.matched:
        statistics["speaker_match"] = _speaker_match(likelihoods, of_rivals, job.matched)
    if job.sampled:
        statistics |= on_text(corpus, speakers, newcomers, written, longest=system.recipe.memory)
        statistics |= text_metrics.style_match(corpus, speakers, written)
    # Retrieved replies are the corpus's own text, which no bundled file may hold.
    kept = [()] * len(written) if system.recipe.group == RETRIEVERS else written
    cut_at = system.recipe.scored_tokens(system.card.config)
    return replace(_result(corpus, speakers, statistics, kept), cut_at=cut_at)


def _likelihood(score: Score) -> Likelihood:
    return sum(score.losses), len(score.losses), score.bytes


def _speaker_match(
    likelihoods: Sequence[Sequence[Likelihood]], of_rivals: Sequence[Sequence[float]], matched: int
) -> Floats:
    """The statistics of speaker match, from each persona's losses on its own and rivals' replies.

    Only the first `matched` replies of each speaker count.
    """
    lineup = 1 + rivals(len(likelihoods))
    # For each speaker, their replies' losses under their own persona and then under the rivals'.
    losses = [np.tile(np.array(own)[:, 0], (lineup, 1)) for own in likelihoods]
    for number, nats in enumerate(map(iter, of_rivals)):
        for offset in range(1, lineup) if of_rivals[number] else ():
            row = losses[(number + offset) % len(losses)][offset, :matched]
            row[:] = list(islice(nats, len(row)))
    counted = np.concatenate([np.arange(len(own)) < matched for own in likelihoods])
    match: Floats = (speaker_match(np.hstack(losses)) * counted[:, None])[:, None]
    return match


def speaker_match(losses: Floats) -> Floats:
    """Statistics for how often the true speaker, row 0 of [persona, reply], has the least loss."""
    return first_is_least(losses, tie=1e-4)  # a batch's rounding must not break a tie


def _said(corpus: Corpus, speaker: str) -> Iterator[Words]:
    """The words of each of a speaker's replies, but for the held-out ones."""
    return map(words, corpus.texts(corpus.pairs.response[corpus.rows(speaker)]))


def _statistics(likelihoods: Iterable[Likelihood], outside: bool = False) -> Floats:
    """Stack (nats, tokens, bytes) as [reply, 1, 3]. An `outside` system's token counts become 0."""
    rows: Floats = np.array(list(likelihoods), float) * (1, not outside, 1)
    return rows[:, None]


def _result(
    corpus: Corpus,
    speakers: Sequence[str],
    statistics: dict[str, Floats],
    written: Sequence[Sequence[str]],
) -> Result:
    """Make a result from statistics that have a row for each held-out pair of these speakers."""
    counts = [len(corpus.rows(speaker, held_out=True)) for speaker in speakers]
    friends = np.repeat([len(corpus.friends(speaker)) for speaker in speakers], counts)
    return Result(np.repeat(speakers, counts), friends, statistics, written)


def on_text(
    corpus: Corpus,
    speakers: Sequence[str],
    newcomers: Sequence[Newcomer],
    written: Sequence[Sequence[str]],
    asked: Sequence[Sequence[Pair]] = (),
    longest: bool = False,
) -> dict[str, Floats]:
    """Per-reply statistics for every metric on generated text except style match, by name.

    `written` is [pair][seed]: the replies to each pair in `asked`, by default the held-out ones.
    `longest` adds the longest run of words copied from a friend, which takes a search of all that
    the friends wrote.
    """
    by_seed = [list(map(words, texts)) for texts in zip(*written, strict=True)]
    wanted = {run for reply in chain(*by_seed) for run in slide(reply, COPIED_RUN)}

    @cache
    def runs(speaker: str) -> set[Ngram]:
        by_text = (slide(text, COPIED_RUN) for text in _said(corpus, speaker))
        return wanted.intersection(chain.from_iterable(by_text))

    @cache
    def lines(speaker: str) -> str:
        return text_metrics.searchable(list(_said(corpus, speaker)))

    real, queries, histories, sources, friends = [], [], [], [], []
    asked = asked or list(map(corpus.held_out, speakers))
    for speaker, newcomer, pairs in zip(speakers, newcomers, asked, strict=True):
        real += [words(pair.response) for pair in pairs]
        queries += [words(pair.query) for pair in pairs]
        histories += [list(chain.from_iterable(_said(corpus, speaker)))] * len(pairs)
        sources += [runs(speaker).union(*map(runs, newcomer.friends))] * len(pairs)
        friends += [list(map(lines, newcomer.friends if longest else ()))] * len(pairs)
    lexicon = text_metrics.lexicon(corpus)

    metrics: dict[str, Callable[[list[Words]], Floats]] = {
        "bleu": partial(text_metrics.bleu, real=real),
        "nist": partial(text_metrics.nist, real=real),
        "cider": partial(text_metrics.cider, real=real),
        "dist1": partial(text_metrics.distinct, n=1),
        "dist2": partial(text_metrics.distinct, n=2),
        "length": lambda replies: means([len(reply) for reply in replies]),
        "grd_f1": partial(lexicon.grounding_f1, queries=queries, histories=histories),
        "toksim": partial(lexicon.token_similarity, histories=histories),
        "copy_rate": partial(text_metrics.copy_rate, sources=sources),
    }
    if longest:
        metrics["longest_run"] = partial(text_metrics.longest_runs, sources=friends)
    return {name: np.stack(list(map(metric, by_seed)), axis=1) for name, metric in metrics.items()}


def over_strengths(system: System) -> pa.Table:
    """Measure style match and fluency at each persona strength, on the first test newcomers.

    The table has a row for each strength. Fluency is the bits per byte of the sampled replies under
    the same system with no support set or friends, and so is better when lower.
    """
    corpus = system.corpus
    speakers, nobody = corpus.newcomers[:_STRENGTH_NEWCOMERS], system.persona(Newcomer(), steps=0)
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    written: dict[float, list[str]] = {strength: [] for strength in STRENGTHS}
    for speaker, persona in zip(speakers, personas, strict=True):
        pairs = corpus.held_out(speaker)
        seeds = [reply_seed(speaker, n) for n in range(len(pairs))]
        for strength, replies in written.items():
            replies += persona.replies(pairs, seeds, strength=strength)

    asked, rows = [pair for speaker in speakers for pair in corpus.held_out(speaker)], []
    for strength, replies in written.items():
        answered = [replace(pair, response=text) for pair, text in zip(asked, replies, strict=True)]
        statistics = text_metrics.style_match(corpus, speakers, [(text,) for text in replies])
        statistics["likelihood"] = _statistics(map(_likelihood, nobody.score(answered)))
        result = _result(corpus, speakers, statistics, ())
        estimates = {metric: vars(result.estimate(metric)) for metric in ("style_match", "bpb")}
        rows.append({"strength": strength, "newcomers": len(speakers), **estimates})
    return pa.Table.from_pylist(rows)
