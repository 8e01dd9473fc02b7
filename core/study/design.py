"""Turns frozen replies into items, and deals them out among raters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from random import Random
from typing import Any, NamedTuple

from core.data.corpus import Pair
from core.study import questions
from core.study.protocol import Protocol


@dataclass(frozen=True)
class Reply:
    text: str
    seed: int | None = None  # that it was sampled with; the real reply has none
    metrics: dict[str, float] = field(default_factory=dict)  # its automatic scores


@dataclass(frozen=True)
class Block:
    """One speaker's part of a study. A rater gets all of it, and so compares like with like."""

    speaker: str
    history: Sequence[Pair]
    queries: Sequence[str]
    replies: dict[str, Sequence[Reply]]  # by system, one for each query
    check: Pair  # a real exchange that is not among the samples, for the attention check


class Item(NamedTuple):
    """One screen to rate: a reply, a system's set of replies, or a pair to choose between."""

    kind: str  # one of questions.ASKED
    sample: int | None  # within the block; None for a set, a check and the practice item
    queries: Sequence[str]
    replies: Sequence[str]
    # What the rater must not learn: "systems" that wrote it, "pairs" of systems, or a "check".
    key: dict[str, Any]


def practice(mode: str) -> Item:
    replies, _ = questions.PRACTICE[mode]
    kind = "pair" if mode == "pairwise" else "reply"
    return Item(kind, None, [questions.PRACTICE_QUERY], replies, {"practice": True})


def items(block: Block, mode: str, rng: Random) -> list[Item]:
    """A speaker's items. Identical replies make one, which counts for all who wrote them."""
    texts = {system: [reply.text for reply in own] for system, own in block.replies.items()}
    real, asked = block.check.response, [block.check.query]
    spoiled = _scrambled(real, rng)
    if mode == "pairwise":
        check = Item("pair", None, asked, [real, spoiled], {"check": "a"})
        return [*_pairs(block.queries, texts), check]
    rated = [
        Item("reply", sample, [query], [text], {"systems": systems})
        for sample, query in enumerate(block.queries)
        for text, systems in _grouped({s: own[sample] for s, own in texts.items()}).items()
    ]
    for replies, systems in _grouped({s: tuple(own) for s, own in texts.items()}).items():
        rated.append(Item("set", None, block.queries, replies, {"systems": systems}))
    checks = {"real": real, "scrambled": spoiled}
    return rated + [Item("reply", None, asked, [text], {"check": k}) for k, text in checks.items()]


def schedule(
    protocol: Protocol, blocks: Sequence[Sequence[Item]], rater: int
) -> Iterator[tuple[int, int, bool]]:
    """A rater's tasks in their own order, as (block, item, whether A and B change places)."""
    rng = Random(f"{protocol.seed} {rater}")
    per_item, raters = protocol.ratings_per_item, protocol.raters
    dealt = [n for n in range(len(blocks)) if (rater - n * per_item) % raters < per_item]
    for block in rng.sample(dealt, len(dealt)):
        order = rng.sample(range(len(blocks[block])), len(blocks[block]))
        # Sets come last, as they show together what has to be rated one by one.
        for number in sorted(order, key=lambda n: blocks[block][n].kind == "set"):
            item = blocks[block][number]
            if not (item.kind == "pair" and item.replies[0] == item.replies[1]):  # a tie anyway
                yield block, number, item.kind == "pair" and rng.random() < 0.5


def _pairs(queries: Sequence[str], texts: dict[str, list[str]]) -> Iterator[Item]:
    """An item for every two replies to a query. Systems that wrote the same get one too, to tie."""
    for sample, query in enumerate(queries):
        groups = _grouped({system: own[sample] for system, own in texts.items()})
        for (a, firsts), (b, seconds) in combinations(groups.items(), 2):
            pairs = [(first, second) for first in firsts for second in seconds]
            yield Item("pair", sample, [query], [a, b], {"pairs": pairs})
        for text, systems in groups.items():
            if len(systems) > 1:
                pairs = list(combinations(systems, 2))
                yield Item("pair", sample, [query], [text, text], {"pairs": pairs})


def _grouped(by_system: dict[str, Any]) -> dict[Any, list[str]]:
    """From each distinct text, or set of texts, to the systems that wrote it."""
    groups: dict[Any, list[str]] = {}
    for system, written in by_system.items():
        groups.setdefault(written, []).append(system)
    return groups


def _scrambled(text: str, rng: Random) -> str:
    """The text with its words shuffled or, if it has few spaces, its characters."""
    parts, glue = (text.split(), " ") if len(text.split()) > 4 else (list(text), "")
    tries = (glue.join(rng.sample(parts, len(parts))) for _ in range(20))
    return next((other for other in tries if other != glue.join(parts)), "of the a by of")
