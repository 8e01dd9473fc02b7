"""What a study asks, of whom, and how long that takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from core.errors import UserError
from core.evaluation import plan

REAL = "real"  # the speaker's own reply, hidden among the systems'
MODES = ("scales", "pairwise")
PRESETS = ("quick", "paper")
MAX_RATERS = 200
MAX_TASKS = 500_000
_QUICK = (REAL, plan.PLAIN, plan.OURS, "friend-memory")
_SECONDS = {"opening": 90, "history": 40, "reply": 12, "set": 15, "pair": 12}  # our guesses


@dataclass(frozen=True)
class Protocol:
    corpus: str
    systems: Sequence[str]
    mode: str
    speakers: int
    samples: int  # queries in all, shared out among the speakers
    raters: int
    ratings_per_item: int
    seed: int = 0

    def __post_init__(self) -> None:
        least = 2 if self.mode == "scales" else 1  # one reply has no diversity
        rules = {
            f"the mode is one of {', '.join(MODES)}": self.mode in MODES,
            "it takes at least two different systems": 2
            <= len({*self.systems})
            == len(self.systems),
            f"there are from 1 to {MAX_RATERS} raters": 1 <= self.raters <= MAX_RATERS,
            "ratings per item run from 1 to the number of raters": 1
            <= self.ratings_per_item
            <= self.raters,
            "some raters would have nothing to do, so add speakers or ratings per item": (
                self.speakers * self.ratings_per_item >= self.raters
            ),
            f"it takes {least} or more samples for each speaker": self.samples
            >= least * self.speakers,
            "the seed runs from 0 to 4294967295": 0 <= self.seed < 2**32,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UserError(f"That study won't work: {rule}.")
        if self.items * self.raters > MAX_TASKS:
            raise UserError(f"A study can ask for {MAX_TASKS:,} ratings at most. Make it smaller.")

    @property
    def items(self) -> int:
        """For the busiest rater, if no two replies are the same."""
        return sum(count for kind, count in self._load().items() if kind != "history")

    @property
    def minutes(self) -> float:
        return sum(_SECONDS[kind] * count for kind, count in self._load().items()) / 60

    @property
    def duration(self) -> str:
        minutes = round(self.minutes)
        return f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.1f} hours"

    def _load(self) -> dict[str, int]:
        speakers = -(-self.speakers * self.ratings_per_item // self.raters)
        samples, systems = -(-speakers * self.samples // self.speakers), len(self.systems)
        load = {"opening": 1, "history": speakers}
        if self.mode == "pairwise":
            return load | {"pair": samples * math.comb(systems, 2) + speakers}
        return load | {"reply": samples * systems + 2 * speakers, "set": speakers * systems}


def preset(name: str, corpus: str, available: Sequence[str], **changes: Any) -> Protocol:
    """What is not in `changes` follows from what is, so that `quick` stays near ten minutes."""
    given = {setting: value for setting, value in changes.items() if value is not None}
    paper = name == "paper"
    raters = given.get("raters", 5)
    per_item = given.get("ratings_per_item", raters if paper else min(2, raters))
    speakers = given.get("speakers", 60 if paper else max(2, 2 * raters // max(1, per_item)))
    systems = [system for system in (plan.OVERALL if paper else _QUICK) if system in available]
    usual = {
        "systems": systems if len(systems) > 1 else list(available[:4]),
        "mode": MODES[0],
        "samples": speakers * (5 if paper else 3),
    }
    fields = usual | {"raters": raters, "ratings_per_item": per_item, "speakers": speakers}
    return Protocol(corpus, **fields | given)


def fitted(protocol: Protocol, newcomers: int, shots: int) -> Protocol:
    """A preset, cut down to what a small corpus has."""
    speakers = min(protocol.speakers, newcomers)
    each = min(protocol.samples // protocol.speakers, shots)
    return replace(protocol, speakers=speakers, samples=speakers * each)
