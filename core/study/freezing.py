"""Draws a study's samples, and has every system answer them, once and for all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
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
from core.study.design import Block, Reply
from core.study.protocol import REAL, Protocol
from core.systems import loading
from core.systems.condition import Condition
from core.systems.persona import spoken
from core.systems.recipe import RETRIEVERS
from core.systems.recipes import listed, recipe_of

_READABLE = 200  # characters; a much longer real reply would give itself away
Written = tuple[str, int, float | None]  # a reply, its seed, and the real reply's bits per byte


def available(corpus: Corpus) -> list[str]:
    """The systems that a study can have: the real reply, and any that can reply or once did.

    The retrieval baselines count only beside a model.
    """
    if not corpus.has_split:  # voice could reply, but no message is held out
        return [REAL]
    stored, floors = results.load(corpus.name), listed(RETRIEVERS)
    labels = dict.fromkeys(
        [*loading.with_other_runs(corpus, listed(backbone=None)), *stored.origins]
    )
    usable = [s for s in labels if loading.can_reply(corpus, s) or _has_replies(stored, s)]
    return [REAL, *usable] if set(usable) - set(floors) else [REAL]


def create(
    name: str, corpus: Corpus, protocol: Protocol, progress: Callable[[str], object]
) -> store.Study:
    """Write a study's replies and store it. `progress` is told each system as its turn comes."""
    store.require_free(name)
    blocks, systems = freeze(corpus, protocol, progress)
    with corpus.while_stored():
        return store.create(name, protocol, blocks, systems, corpus.fingerprint)


def freeze(
    corpus: Corpus, protocol: Protocol, progress: Callable[[str], object]
) -> tuple[list[Block], dict[str, dict[str, Any]]]:
    """Each speaker's samples with the replies to them, and each system's name and checkpoint."""
    stored = results.load(corpus.name)
    _check(corpus, stored, protocol)
    rng = Random(protocol.seed)
    speakers = rng.sample(corpus.newcomers, protocol.speakers)
    picks, checks = [], []
    for number, speaker in enumerate(speakers):
        pairs = corpus.held_out(speaker)
        order = rng.sample(range(len(pairs)), len(pairs))
        order.sort(key=lambda n: max(len(pairs[n].query), len(pairs[n].response)) > _READABLE)
        count = len(range(number, protocol.samples, protocol.speakers))
        picks.append(order[:count])
        spare = [*(pairs[n] for n in order[count:]), *reversed(corpus.history(speaker))]
        checks.append(min(spare, key=lambda pair: not 30 < len(pair.response) <= _READABLE))
    asked = [[corpus.held_out(s)[n] for n in ns] for s, ns in zip(speakers, picks, strict=True)]

    replies, origins, budgets = {}, {}, {}
    for system in protocol.systems:
        progress(system)
        if system == REAL:
            origins[system] = {"name": "The real reply"}
            replies[system] = [[Reply(pair.response) for pair in pairs] for pairs in asked]
            continue
        if loading.can_reply(corpus, system):
            written, origin = _sampled(corpus, system, speakers, asked, protocol.seed)
        else:
            written, origin = _stored(stored, system, speakers, picks)
        name = Condition.parse(system).title(origin.title)
        origins[system] = {"name": name, "digest": origin.digest, "preset": origin.preset}
        replies[system] = _scored(corpus, speakers, asked, written)
        budgets[system] = origin.settings
    # In the name, an unequal budget reaches every row of every report and export.
    for system, budget in zip(budgets, settings.differences([*budgets.values()]), strict=False):
        origins[system]["name"] += f" ({budget})" if budget else ""
    # Systems answer the text as typed, but raters get handles in place of members' names.
    hide, blocks = corpus.redactor, []
    for n, speaker in enumerate(speakers):
        *history, check = (
            Pair(hide(pair.query), hide(pair.response))
            for pair in (*corpus.newcomer(speaker).support, checks[n])
        )
        answers: dict[str, Sequence[Reply]] = {
            system: [replace(r, text=hide(spoken(corpus, r.text))) for r in by_speaker[n]]
            for system, by_speaker in replies.items()
        }
        queries = [hide(pair.query) for pair in asked[n]]
        blocks.append(Block(corpus.public_id(speaker), history, queries, answers, check))
    return blocks, origins


def _check(corpus: Corpus, stored: Results, protocol: Protocol) -> None:
    for system in protocol.systems:
        if not (
            system == REAL or loading.can_reply(corpus, system) or _has_replies(stored, system)
        ):
            if recipe_of(system).takes_any_lm:
                download.folder(download.VOICE_MODEL)  # says how to get it
            raise UserError(
                f"{corpus.name} has no replies by {system[:80]!r}. Train it, or choose from: "
                f"{', '.join(available(corpus))}."
            )


def _has_replies(stored: Results, label: str) -> bool:
    result = stored.replies.get(stored.find(label))
    return bool(result and all(result.written) and not Condition.parse(label).control)


def _sampled(
    corpus: Corpus, name: str, speakers: Sequence[str], asked: Sequence[Sequence[Pair]], seed: int
) -> tuple[list[Written], Origin]:
    system, written = loading.load_system(corpus, name), []
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    for persona, speaker, pairs in zip(personas, speakers, asked, strict=True):
        seeds = [stable_hash(f"{seed} {speaker} {n}") % 2**32 for n in range(len(pairs))]
        bits: Sequence[float | None] = [None] * len(pairs)
        if system.has_likelihood:
            bits = [bits_per_byte(sum(s.losses), s.bytes) for s in persona.score(pairs)]
        written += [*zip(persona.replies(pairs, seeds), seeds, bits, strict=True)]
    return written, scores.origin(system)


def _stored(
    stored: Results, name: str, speakers: Sequence[str], picks: Sequence[Sequence[int]]
) -> tuple[list[Written], Origin]:
    result, written = stored.replies[stored.find(name)], list[Written]()
    for speaker, numbers in zip(speakers, picks, strict=True):
        own = result.where(result.speakers == speaker)
        for n in numbers:
            written.append((own.written[n][0], plan.reply_seed(speaker, n), own.bits_per_byte(n)))
    return written, stored.origin(stored.find(name))


def _scored(
    corpus: Corpus,
    speakers: Sequence[str],
    asked: Sequence[Sequence[Pair]],
    written: Sequence[Written],
) -> list[list[Reply]]:
    """A system's replies, grouped by speaker, each with its automatic scores."""
    newcomers = [corpus.newcomer(speaker) for speaker in speakers]
    sums = scores.on_text(corpus, speakers, newcomers, [[text] for text, _, _ in written], asked)
    metrics = {n: m.score(sums[m.statistics]) for n, m in METRICS.items() if m.statistics in sums}
    replies = (
        Reply(
            text,
            seed,
            {name: float(values[row]) for name, values in metrics.items()}
            | ({} if bits is None else {"bpb": bits}),
        )
        for row, (text, seed, bits) in enumerate(written)
    )
    return [[next(replies) for _ in pairs] for pairs in asked]
