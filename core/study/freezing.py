"""Draws a study's samples, and has every system answer them, once and for all."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from core import download
from core.data.corpus import Corpus, Pair
from core.data.handles import stable_hash
from core.errors import UserError
from core.evaluation import plan, scores, store
from core.evaluation.metrics import METRICS, bits_per_byte
from core.study.design import Block, Reply
from core.study.protocol import REAL, Protocol
from core.systems import loading
from core.systems.recipes import RECIPES

_READABLE = 200  # characters; a much longer real reply would give itself away
Written = tuple[str, int, float]  # a reply, its seed, and the real reply's bits per byte


def available(corpus: Corpus) -> list[str]:
    """The real reply, the systems that have weights, and those whose replies are stored."""
    stored = {file.label for file in store.standing(corpus.name) if file.kind == "replies"}
    return [REAL, *(s for s in plan.SYSTEMS if s in stored or _can_run(corpus, s))]


def freeze(
    corpus: Corpus, protocol: Protocol, progress: Callable[[str], object]
) -> tuple[list[Block], dict[str, dict[str, Any]]]:
    """The blocks, and what stood for each system."""
    _check(corpus, protocol)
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

    replies, origins = {}, {}
    for system in protocol.systems:
        progress(system)
        if system == REAL:
            origins[system] = {"name": "The real reply"}
            replies[system] = [[Reply(pair.response) for pair in pairs] for pairs in asked]
            continue
        if _can_run(corpus, system):
            written, origin = _sampled(corpus, system, speakers, asked, protocol.seed)
        else:
            written, origin = _stored(corpus, system, speakers, picks)
        origins[system] = {"name": origin.name, "digest": origin.digest, "preset": origin.preset}
        replies[system] = _scored(corpus, speakers, asked, written)
    blocks = [
        Block(
            speaker,
            corpus.newcomer(speaker).support,
            [pair.query for pair in asked[n]],
            {system: theirs[n] for system, theirs in replies.items()},
            checks[n],
        )
        for n, speaker in enumerate(speakers)
    ]
    return blocks, origins


def _check(corpus: Corpus, protocol: Protocol) -> None:
    known = available(corpus)
    for system in protocol.systems:
        if system not in known:
            raise UserError(
                f"{corpus.name} has no replies by {system[:80]!r}. Train it, or choose from: "
                f"{', '.join(known)}."
            )
    if (
        protocol.speakers > len(corpus.newcomers)
        or protocol.samples > protocol.speakers * corpus.shots
    ):
        raise UserError(
            f"{corpus.name} has {len(corpus.newcomers)} test newcomers with {corpus.shots} "
            "held-out replies each. Ask for fewer speakers or samples."
        )


def _can_run(corpus: Corpus, system: str) -> bool:
    if not loading.folders(corpus, system):
        return False
    pretrained = RECIPES[system].backbone.pretrained
    return not pretrained or download.is_here(loading.card(corpus, system).config.lm)


def _sampled(
    corpus: Corpus, name: str, speakers: Sequence[str], asked: Sequence[Sequence[Pair]], seed: int
) -> tuple[list[Written], store.Origin]:
    system, written = loading.load_system(corpus, name), []
    personas = system.personas([corpus.newcomer(speaker) for speaker in speakers])
    for persona, speaker, pairs in zip(personas, speakers, asked, strict=True):
        seeds = [stable_hash(f"{seed} {speaker} {n}") % 2**32 for n in range(len(pairs))]
        bits = (bits_per_byte(sum(score.losses), score.bytes) for score in persona.score(pairs))
        written += [*zip(persona.replies(pairs, seeds), seeds, bits, strict=True)]
    return written, scores.origin(system)


def _stored(
    corpus: Corpus, name: str, speakers: Sequence[str], picks: Sequence[Sequence[int]]
) -> tuple[list[Written], store.Origin]:
    file = next(f for f in store.standing(corpus.name) if (f.kind, f.label) == ("replies", name))
    result, written = store.Result.from_table(file.table()), []
    for speaker, numbers in zip(speakers, picks, strict=True):
        theirs = result.where(result.speakers == speaker)
        for n in numbers:
            nats, _, size = theirs.statistics["likelihood"][n, 0]
            bits = bits_per_byte(nats, size)
            written.append((theirs.written[n][0], plan.reply_seed(speaker, n), bits))
    return written, file.origin


def _scored(
    corpus: Corpus,
    speakers: Sequence[str],
    asked: Sequence[Sequence[Pair]],
    written: Sequence[Written],
) -> list[list[Reply]]:
    """By speaker, with each reply's own automatic scores."""
    newcomers = [corpus.newcomer(speaker) for speaker in speakers]
    found = scores.on_text(corpus, speakers, newcomers, [[text] for text, _, _ in written], asked)
    metrics = {n: m.score(found[m.statistics]) for n, m in METRICS.items() if m.statistics in found}
    replies = (
        Reply(
            text,
            seed,
            {name: float(values[row]) for name, values in metrics.items()} | {"bpb": bits},
        )
        for row, (text, seed, bits) in enumerate(written)
    )
    return [[next(replies) for _ in pairs] for pairs in asked]
