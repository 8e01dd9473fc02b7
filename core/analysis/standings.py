"""Stored results, arranged for looking at: marked tables, slices, and training curves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from core.evaluation import plan, tables
from core.evaluation.bootstrap import Difference
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import METRICS
from core.evaluation.results import Results
from core.systems.condition import Condition
from core.workspace.runs import Run, own_runs


def marked(results: Results, title: str, systems: Sequence[str], reference: str) -> Table:
    """Every metric, with ▲ or ▼ where a score is above or below the reference's beyond noise."""
    metrics = list(dict.fromkeys(["bpb", "speaker_match", *METRICS]))

    def with_mark(label: str, metric: str, cell: Cell) -> Cell:
        if not (isinstance(cell, Score) and metric in results.shared_metrics(label, reference)):
            return cell
        gap = results.replies[label].minus(results.replies[reference], metric)
        return replace(cell, mark="▲" if gap.low > 0 else "▼" if gap.high < 0 else "")

    rows = {
        label: list(map(partial(with_mark, label), metrics, tables.cells(results, label, metrics)))
        for label in results.runs(systems)
        if label in results.replies
    }
    columns = ["System", *(METRICS[metric].title for metric in metrics)]
    return tables.by_system(results, "scores", title, columns, rows, [reference])


def by_friends(results: Results, label: str, baseline: str) -> dict[str, tuple[int, Difference]]:
    """For each number of friends: how many newcomers have it, and their gain in bits per byte."""
    found = {}
    for name, (least, most) in plan.FRIEND_COUNTS.items():
        counts = results.replies[label].friends
        if (chosen := (least <= counts) & (counts <= most)).any():
            ours, theirs = (results.replies[s].where(chosen) for s in (label, baseline))
            found[name] = ours.newcomers, ours.gain(theirs, "bpb")
    return found


def by_shots(
    results: Results, system: str, baseline: str
) -> dict[str, tuple[str, str, Difference]]:
    """For each number of shots: the two labels to compare there, and the gain in bits per byte.

    The baseline has as many shots, if it was measured so, and else all.
    """
    found, known = {}, results.replies
    for shots in (*map(str, tables.SHOTS), "all"):
        ours, theirs = (
            label if shots == "all" else str(Condition.parse(label).under(f"{shots}shots"))
            for label in (system, baseline)
        )
        if ours in known:
            other = theirs if theirs in known else baseline
            found[shots] = ours, other, known[ours].gain(known[other], "bpb")
    return found


def training_log(corpus: str, system: str) -> list[dict[str, float]]:
    """That of the latest run in the workspace, else the bundled one. Empty if none is kept."""
    logs = (run.log() for run in (*own_runs(corpus, system)[:1], Run(corpus, system)))
    return next(filter(None, logs), [])
