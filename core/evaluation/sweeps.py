"""What `reproduce --sweep` found: a system's validation scores at each value of one setting."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from core.evaluation.bootstrap import Difference, Estimate
from core.evaluation.formats import Cell, Score, Table, p_value
from core.evaluation.metrics import METRICS
from core.evaluation.result import Result
from core.systems.recipes import title

GAIN = "% fewer bits per byte than the best"


@dataclass(frozen=True)
class Point:
    value: Any  # of the setting
    runs: list[str]  # their labels, one for each seed
    scores: dict[str, Estimate]
    gain: Difference  # in GAIN, by the paired test


@dataclass(frozen=True)
class Sweep:
    system: str
    setting: str
    fingerprint: str  # of the corpus
    newcomers: int
    best: Any  # the value with the fewest bits per byte, which compare whatever the vocabulary
    points: list[Point]

    def table(self) -> Table:
        rows: list[list[Cell]] = []
        for point in self.points:
            bits = Score(point.scores["bpb"], METRICS["bpb"].digits)
            test: list[Cell] = [Score(point.gain, 2), p_value(point.gain.p)]
            test = ["best", ""] if point.value == self.best else test
            rows.append([str(point.value), ", ".join(point.runs), bits, *test])
        note = "No test newcomer was used: `evaluate --system RUN` tests your choice."
        if len(self.points[0].runs) == 1:
            note += " Each value had one seed, whose luck no interval covers: --seeds adds more."
        return Table(
            f"sweep-{self.system}-{self.setting}",
            f"{title(self.system)} by {self.setting}, on {self.newcomers} validation newcomers",
            [self.setting, "Run", METRICS["bpb"].title, GAIN, "p"],
            rows,
            note=note,
        )


def compared(
    system: str, setting: str, fingerprint: str, found: Mapping[Any, tuple[list[str], Result]]
) -> Sweep:
    """`found` has, for each value, the labels of its runs and their result."""
    best = min(found, key=lambda value: found[value][1].value("bpb"))
    leader = found[best][1]
    points = [
        Point(value, runs, {m: its.estimate(m) for m in its.metrics}, its.gain(leader, "bpb"))
        for value, (runs, its) in found.items()
    ]
    return Sweep(system, setting, fingerprint, leader.newcomers, best, points)
