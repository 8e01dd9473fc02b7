"""Creates a study: samples held-out messages, and stores a fixed reply to each by every system."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from core import download, settings
from core.data.corpus import Corpus, Pair
from core.data.handles import stable_hash
from core.errors import UserError
from core.evaluation import plan, results, scores
from core.evaluation.metrics import METRICS, bits_per_byte
from core.evaluation.origin import Origin
from core.evaluation.results import Results
from core.study import store
from core.study.protocol import REAL, Block, Protocol, Reply
from core.systems import loading
from core.systems.condition import Condition
from core.systems.persona import spoken
from core.systems.recipe import RETRIEVERS
from core.systems.recipes import listed, recipe_of

_READABLE = 200  # characters; a much longer real reply would give itself away


@dataclass(frozen=True)
class _Samples:
    """The held-out pairs of one speaker that every system answers."""

    speaker: str
    pairs: dict[int, Pair]  # by their place among the speaker's held-out pairs
    check: Pair  # another of the speaker's pairs, for the attention check


def available(corpus: Corpus) -> list[str]:
    """The labels that a study can use: "real", and systems that can reply or have stored replies.

    If only retrieval baselines qualify, they are left out too.
    """
    if not corpus.has_split:  # voice could reply, but no message is held out
        return [REAL]
    stored = results.load(corpus.name)
    labels = [*loading.with_other_runs(corpus, listed(backbone=None)), *stored.origins]
    usable = [label for label in dict.fromkeys(labels) if _has_replies(corpus, stored, label)]
    return [REAL, *usable] if set(usable) - set(listed(RETRIEVERS)) else [REAL]


def create(
    name: str, corpus: Corpus, protocol: Protocol, progress: Callable[[str], object]
) -> store.Study:
    """Generate a study's replies, and store the study. `progress` is called with each system."""
    store.require_free(name)
    blocks, systems = freeze(corpus, protocol, progress)
    with corpus.while_stored():
        return store.create(name, protocol, blocks, systems, corpus.fingerprint)


def freeze(
    corpus: Corpus, protocol: Protocol, progress: Callable[[str], object]
) -> tuple[list[Block], dict[str, dict[str, Any]]]:
    """Collect all replies. Return a block for each speaker, and each system's name and digest."""
    stored = results.load(corpus.name)
    for system in protocol.systems:
        if system != REAL and not _has_replies(corpus, stored, system):
            if recipe_of(system).is_voice:
                download.folder(download.VOICE_MODEL)  # says how to get it
            raise UserError(
                f"{corpus.name} has no replies by {system[:80]!r}. Train it, or choose from: "
                f"{', '.join(available(corpus))}."
            )
    drawn = list(_draw(corpus, protocol))

    replies, facts, hyperparameters = {}, {}, {}
    for system in protocol.systems:
        progress(system)
        if system == REAL:
            facts[system] = {"name": "The real reply"}
            replies[system] = [Reply(p.response) for each in drawn for p in each.pairs.values()]
            continue
        if loading.can_reply(corpus, system):
            written, origin = _sampled(corpus, system, drawn, protocol.seed)
        else:
            written, origin = _stored(stored, system, drawn)
        name = Condition.parse(system).title(origin.title)
        facts[system] = {"name": name, "digest": origin.digest, "preset": origin.preset}
        replies[system] = _scored(corpus, drawn, written)
        hyperparameters[system] = origin.settings
    # As part of a name, unequal hyperparameters reach every row of every report and export.
    differences = settings.differences([*hyperparameters.values()])
    for system, difference in zip(hyperparameters, differences, strict=False):
        facts[system]["name"] += f" ({difference})" if difference else ""
    return list(_blocks(corpus, drawn, replies)), facts


def _has_replies(corpus: Corpus, stored: Results, label: str) -> bool:
    """Whether a system can reply now, or else has the replies of its evaluation stored."""
    if loading.can_reply(corpus, label):
        return True
    result = stored.replies.get(stored.find(label))
    return bool(result and all(result.written) and not Condition.parse(label).control)


def _draw(corpus: Corpus, protocol: Protocol) -> Iterator[_Samples]:
    """Draw test newcomers and held-out pairs of each, preferring pairs short enough to read."""
    rng = Random(protocol.seed)
    for number, speaker in enumerate(rng.sample(corpus.newcomers, protocol.speakers)):
        pairs = corpus.held_out(speaker)
        order = rng.sample(range(len(pairs)), len(pairs))
        order.sort(key=lambda n: max(len(pairs[n].query), len(pairs[n].response)) > _READABLE)
        count = len(range(number, protocol.samples, protocol.speakers))
        spare = [*(pairs[n] for n in order[count:]), *reversed(corpus.history(speaker))]
        check = min(spare, key=lambda pair: not 30 < len(pair.response) <= _READABLE)
        yield _Samples(speaker, {n: pairs[n] for n in order[:count]}, check)


def _sampled(
    corpus: Corpus, label: str, drawn: Sequence[_Samples], seed: int
) -> tuple[list[Reply], Origin]:
    """Generate a system's replies to all the samples, and return them with their origin.

    If the system has a likelihood, each reply carries the bits per byte that it gave the real
    reply.
    """
    system, replies = loading.load_system(corpus, label), list[Reply]()
    personas = system.personas([corpus.newcomer(each.speaker) for each in drawn])
    for persona, each in zip(personas, drawn, strict=True):
        pairs = list(each.pairs.values())
        seeds = [stable_hash(f"{seed} {each.speaker} {n}") % 2**32 for n in range(len(pairs))]
        bits: list[dict[str, float]] = [{}] * len(pairs)
        if system.has_likelihood:
            bits = [{"bpb": bits_per_byte(sum(s.losses), s.bytes)} for s in persona.score(pairs)]
        replies += map(Reply, persona.replies(pairs, seeds), seeds, bits)
    return replies, scores.origin(system)


def _stored(stored: Results, label: str, drawn: Sequence[_Samples]) -> tuple[list[Reply], Origin]:
    """A system's replies to all the samples as its evaluation stored them, with their origin."""
    result, replies = stored.replies[stored.find(label)], []
    for each in drawn:
        own = result.where(result.speakers == each.speaker)
        for n in each.pairs:
            metrics = {} if (bits := own.bits_per_byte(n)) is None else {"bpb": bits}
            replies.append(Reply(own.written[n][0], plan.reply_seed(each.speaker, n), metrics))
    return replies, stored.origin(stored.find(label))


def _scored(corpus: Corpus, drawn: Sequence[_Samples], replies: Sequence[Reply]) -> list[Reply]:
    """Add to each reply its text metrics, such as BLEU against the real reply."""
    speakers, asked = [e.speaker for e in drawn], [list(e.pairs.values()) for e in drawn]
    newcomers = [corpus.newcomer(speaker) for speaker in speakers]
    sums = scores.on_text(corpus, speakers, newcomers, [[reply.text] for reply in replies], asked)
    metrics = {n: m.score(sums[m.statistics]) for n, m in METRICS.items() if m.statistics in sums}
    return [
        replace(reply, metrics={n: float(each[row]) for n, each in metrics.items()} | reply.metrics)
        for row, reply in enumerate(replies)
    ]


def _blocks(
    corpus: Corpus, drawn: Sequence[_Samples], replies: Mapping[str, Sequence[Reply]]
) -> Iterator[Block]:
    """Yield each speaker's `Block`, with members' names redacted for raters. Systems saw them."""
    hide, end = corpus.redactor, 0
    for each in drawn:
        start, end = end, end + len(each.pairs)
        shown = (*corpus.newcomer(each.speaker).support, each.check)
        *history, check = (Pair(hide(pair.query), hide(pair.response)) for pair in shown)
        answers: dict[str, Sequence[Reply]] = {
            system: [replace(r, text=hide(spoken(corpus, r.text))) for r in written[start:end]]
            for system, written in replies.items()
        }
        queries = [hide(pair.query) for pair in each.pairs.values()]
        yield Block(corpus.public_id(each.speaker), history, queries, answers, check)
