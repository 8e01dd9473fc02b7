"""What `reproduce --sweep` found: a system's validation scores at each value of one setting."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from core.evaluation import store
from core.evaluation.formats import Cell, Score, Table, as_json, p_value
from core.evaluation.intervals import MIN_SPEAKERS, Difference, Estimate
from core.evaluation.metrics import METRICS
from core.evaluation.origin import Origin, signature
from core.evaluation.result import Result
from core.systems.recipes import title
from core.systems.same_text import shared_replies
from core.wording import counted
from core.workspace import exports

GAIN = "% fewer bits per byte than the best"

Figures = dict[str, float | None]  # an Estimate's fields as JSON has them, with None for NaN


@dataclass(frozen=True)
class Point:
    """One value of the swept setting, and how its runs did."""

    value: Any  # of the setting
    runs: list[str]  # their labels, one for each seed
    scores: dict[str, Figures]
    gain: Figures  # percent fewer bits per byte than the best value, by the paired test

    @property
    def difference(self) -> Difference:
        return Difference(*_numbers(self.gain))


@dataclass(frozen=True)
class Sweep:
    """One system's scores at each value of one setting, as they are stored."""

    system: str
    setting: str
    fingerprint: str  # of the corpus
    newcomers: int
    best: Any  # the value with the fewest bits per byte, which compare whatever the vocabulary
    points: list[Point]
    signature: str = ""  # of its runs' scores
    number: int = 1  # among the sweeps of this system over this setting

    @property
    def key(self) -> str:
        """The name of the sweep's table, and of that table's files."""
        return f"sweep-{self.system}-{self.setting}" + f".{self.number}" * (self.number > 1)

    @property
    def runs(self) -> set[str]:
        return {run for point in self.points for run in point.runs}

    def table(self) -> Table:
        """A row for each value, with its bits per byte and its paired test against the best."""
        rows: list[list[Cell]] = []
        # The migration of an early record drops its intervals, if they were too narrow.
        outdated = self.newcomers >= MIN_SPEAKERS and self.points[0].gain["p"] is None
        for point in self.points:
            bits = Estimate(*_numbers(point.scores["bpb"])[:3])
            gain = Score(point.difference, 2, plain=outdated)
            test = ("best", "") if point.value == self.best else (gain, p_value(point.difference.p))
            score = Score(bits, METRICS["bpb"].digits, plain=outdated)
            rows.append([str(point.value), ", ".join(point.runs), score, *test])
        note = "No test newcomer was used. `evaluate --system RUN` tests your choice."
        if len(self.points[0].runs) == 1:
            note += " Each value had one seed, whose luck no interval covers. `--seeds` adds more."
        if outdated:
            note += " Its stored intervals were too narrow. `reproduce --sweep` gives sound ones."
        newcomers = counted(self.newcomers, "validation newcomer")
        return Table(
            self.key,
            f"{title(self.system)} by {self.setting}, on {newcomers}"
            + f" (sweep {self.number})" * (self.number > 1),
            [self.setting, "Run", METRICS["bpb"].title, GAIN, "p"],
            rows,
            note=note,
            signatures=[self.signature],
        )


def compared(
    setting: str, origins: Sequence[Origin], by_value: Mapping[Any, Mapping[str, Result]]
) -> Sweep:
    """Build a `Sweep`, in which each value's bits per byte are tested against the best value's.

    `by_value` has the result of each run with that value, by the run's label. A value's runs are
    averaged, and only the replies on which all runs scored the same text count.
    """
    every = [result for runs in by_value.values() for result in runs.values()]
    likelihoods = [result.statistics["likelihood"][:, 0] for result in every]
    shared = shared_replies(likelihoods, [result.cut_at for result in every])
    means = {
        value: Result.over_seeds(dict(enumerate(runs.values()))).where(shared)
        for value, runs in by_value.items()
    }
    best, points = min(means, key=lambda value: means[value].value("bpb")), []
    for value, mean in means.items():
        scores = as_json({metric: mean.estimate(metric) for metric in mean.metrics})
        gain = as_json(mean.gain(means[best], "bpb"))
        points.append(Point(value, list(by_value[value]), scores, gain))
    system, fingerprint = origins[0].system, origins[0].fingerprint
    return Sweep(system, setting, fingerprint, mean.newcomers, best, points, signature(origins))


def save(corpus: str, sweep: Sweep) -> Sweep:
    """Store a sweep, and return it with its number.

    It replaces an earlier sweep of the same setting whose runs it all includes, or else is added.
    """
    stored = store.series(corpus, "sweeps", Sweep)
    earlier = [s for s in stored if (s.system, s.setting) == (sweep.system, sweep.setting)]
    covered = (s for s in earlier if s.fingerprint == sweep.fingerprint and s.runs <= sweep.runs)
    unused = 1 + max((s.number for s in earlier), default=0)
    sweep = replace(sweep, number=min((s.number for s in covered), default=unused))
    name = f"{sweep.system}.{sweep.setting}" + f".{sweep.number}" * (sweep.number > 1)
    store.write_series(corpus, "sweeps", name, sweep)
    return sweep


def exported(folder: Path) -> list[str]:
    """The keys of the sweep tables that an earlier export wrote to the folder."""
    paths = folder.glob("sweep-*-*.csv")
    files = {path: path.name.rpartition("-")[2].partition(".")[0] for path in paths}
    return [
        path.stem
        for path, setting in files.items()
        if exports.Output(path, b"", f"{re.escape(setting)},Run,").is_earlier_export()
    ]


def _numbers(figures: Figures) -> list[float]:
    """The stored value, the interval's ends and the p-value, with NaN for any that is lacking."""
    stored = map(figures.get, ("value", "low", "high", "p"))
    return [math.nan if figure is None else figure for figure in stored]
