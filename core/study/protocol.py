"""A study's design: its size, the items that its replies make, and which rater gets which."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from random import Random
from typing import Any, NamedTuple

from core.data.corpus import Corpus, Pair
from core.errors import UserError
from core.evaluation import plan
from core.study import questions
from core.systems.recipe import TABLE_1
from core.systems.recipes import PRETRAINED, listed, on_backbone, recipe_of
from core.wording import counted

REAL = "real"  # the speaker's own reply, hidden among the systems'
MODES = ("scales", "pairwise")
PRESETS = ("quick", "paper")
MAX_RATERS = 200
MAX_TASKS = 500_000
_QUICK = (REAL, plan.PLAIN, plan.OURS, "friend-memory")
_SECONDS = {"opening": 90, "history": 40, "reply": 12, "set": 15, "pair": 12}  # guessed


@dataclass(frozen=True)
class Protocol:
    """A study's systems, size and seed. One that can't work is refused as it is made."""

    corpus: str
    systems: Sequence[str]
    mode: str
    speakers: int
    samples: int  # queries in all, shared out among the speakers
    raters: int
    ratings_per_item: int
    seed: int = 0

    def __post_init__(self) -> None:
        fewest = 2 if self.mode == "scales" else 1  # one reply has no diversity
        systems, raters, per_item = self.systems, self.raters, self.ratings_per_item
        rules = {
            f"the mode is one of {', '.join(MODES)}": self.mode in MODES,
            "it takes at least two different systems": 2 <= len({*systems}) == len(systems),
            f"there are from 1 to {MAX_RATERS} raters": 1 <= raters <= MAX_RATERS,
            "ratings per item run from 1 to the number of raters": 1 <= per_item <= raters,
            "some raters would have nothing to do, so add speakers or ratings per item": (
                self.speakers * per_item >= raters
            ),
            f"it takes {fewest} or more samples for each speaker": (
                self.samples >= fewest * self.speakers
            ),
            "the seed runs from 0 to 4294967295": 0 <= self.seed < 2**32,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UserError(f"That study won't work: {rule}.")
        if self.items * self.raters > MAX_TASKS:
            raise UserError(f"A study can ask for {MAX_TASKS:,} ratings at most. Make it smaller.")

    @property
    def items(self) -> int:
        """How many items the busiest rater gets, if no two replies are the same."""
        return sum(count for kind, count in self._load().items() if kind != "history")

    @property
    def minutes(self) -> float:
        return sum(_SECONDS[kind] * count for kind, count in self._load().items()) / 60

    @property
    def duration(self) -> str:
        minutes = round(self.minutes)
        return counted(minutes, "minute") if minutes < 120 else f"{minutes / 60:.1f} hours"

    @property
    def size(self) -> str:
        return f"{counted(self.samples, 'sample')} of {counted(self.speakers, 'speaker')}"

    def _load(self) -> dict[str, int]:
        """Count the busiest rater's screens of each kind in `_SECONDS`, to estimate their time."""
        speakers = math.ceil(self.speakers * self.ratings_per_item / self.raters)
        samples, systems = math.ceil(speakers * self.samples / self.speakers), len(self.systems)
        load = {"opening": 1, "history": speakers}
        if self.mode == "pairwise":
            return load | {"pair": samples * math.comb(systems, 2) + speakers}
        return load | {"reply": samples * systems + 2 * speakers, "set": speakers * systems}


def preset(
    name: str, corpus: Corpus, available: Sequence[str], backbone: str = "small", **changes: Any
) -> Protocol:
    """The protocol `quick` or `paper` for a corpus, with changes to its fields.

    A field that is not given, or is None, follows from the rest and from the corpus's size. So
    `quick` stays near ten minutes for any number of raters, and each has something to rate.
    """
    given = {setting: value for setting, value in changes.items() if value is not None}
    paper = name == "paper"
    raters = given.get("raters", max(5, given.get("ratings_per_item", 0)))
    per_item = given.get("ratings_per_item", raters if paper else min(2, raters))
    wanted = 60 if paper else max(2, 2 * raters // max(1, per_item))
    if "samples" in given:  # each speaker needs two, and has no more than the held-out replies
        wanted = max(min(wanted, given["samples"] // 2), math.ceil(given["samples"] / corpus.shots))
    speakers = given.get("speakers", min(wanted, len(corpus.newcomers)))
    if speakers > len(corpus.newcomers) or given.get("samples", 0) > speakers * corpus.shots:
        raise UserError(
            f"{corpus.name} has {counted(len(corpus.newcomers), 'test newcomer')}, each with "
            f"{counted(corpus.shots, 'held-out reply', 'held-out replies')}. Ask for fewer "
            f"speakers, or for at most {counted(corpus.shots, 'sample')} a speaker."
        )

    def ready(backbone: str) -> list[str]:
        named = (on_backbone(each, backbone) for each in (listed(TABLE_1) if paper else _QUICK))
        return [system for system in named if system in available]

    # A corpus may have only heads, as classics does.
    systems = ready(backbone) if len(ready(backbone)) > 1 else ready(PRETRAINED)
    has_a_head = any(recipe_of(system).shares_passes for system in systems)
    if backbone == PRETRAINED and not (has_a_head or given.get("systems")):
        raise UserError(f"No system is trained on {corpus.name} with the {backbone} backbone.")
    usual = {
        "systems": systems if len(systems) > 1 else list(available[:4]),
        "mode": MODES[0],
        "raters": raters,
        "speakers": speakers,
        "samples": speakers * min(5 if paper else 3, corpus.shots),
        "ratings_per_item": max(per_item, math.ceil(raters / max(1, speakers))),
    }
    return Protocol(corpus.name, **usual | given)


@dataclass(frozen=True)
class Reply:
    text: str
    seed: int | None = None  # that it was sampled with; the real reply has none
    metrics: dict[str, float] = field(default_factory=dict)  # its automatic scores


@dataclass(frozen=True)
class Block:
    """One speaker's history, queries and every system's replies, which a rater gets together."""

    speaker: str
    history: Sequence[Pair]
    queries: Sequence[str]
    replies: dict[str, Sequence[Reply]]  # by system, one for each query
    check: Pair  # a real exchange that is not among the samples, for the attention check


class Item(NamedTuple):
    """One screen to rate: a reply, a system's set of replies, or two replies to choose between."""

    kind: str  # one of questions.ASKED
    sample: int | None  # within the block; None for a set, a check and the practice item
    queries: Sequence[str]
    replies: Sequence[str]
    # What the rater must not learn: "systems" that wrote it, "pairs" of systems, or a "check".
    key: dict[str, Any]


def practice_item(mode: str) -> Item:
    replies, _ = questions.PRACTICE[mode]
    kind = "pair" if mode == "pairwise" else "reply"
    return Item(kind, None, [questions.PRACTICE_QUERY], replies, {"practice": True})


def items_of(block: Block, mode: str, rng: Random) -> list[Item]:
    """A block's items and attention checks. Systems with identical replies share one item."""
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
    """Yield a rater's shuffled tasks as (block, item, whether A and B swap). `rater` is 0-based."""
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
    """Yield an item for every two distinct replies to a query, and a tie for identical ones."""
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
    """Invert a dict: from each distinct text, or tuple of texts, to the systems that wrote it."""
    groups: dict[Any, list[str]] = {}
    for system, written in by_system.items():
        groups.setdefault(written, []).append(system)
    return groups


def _scrambled(text: str, rng: Random) -> str:
    """The text with its words shuffled or, if it has few spaces, its characters."""
    parts, glue = (text.split(), " ") if len(text.split()) > 4 else (list(text), "")
    tries = (glue.join(rng.sample(parts, len(parts))) for _ in range(20))
    return next((other for other in tries if other != glue.join(parts)), "of the a by of")
