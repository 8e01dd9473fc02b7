"""Stored results, arranged for looking at: marked tables, slices, and training curves."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from core import workspace
from core.evaluation import plan
from core.evaluation.bootstrap import Difference
from core.evaluation.formats import Cell, Score, Table
from core.evaluation.metrics import METRICS
from core.evaluation.store import Results
from core.learning.runs import LOG, run_folders


def marked(results: Results, title: str, systems: Sequence[str], reference: str) -> Table:
    """Every metric, with ▲ or ▼ where a score is above or below the reference's beyond noise."""
    rows: list[list[Cell]] = []
    base = results.replies[reference]
    metrics = ["bpb", "speaker_match", *(m for m in METRICS if m not in ("bpb", "speaker_match"))]
    for system in (system for system in systems if system in results.replies):
        result, origin = results.replies[system], results.origins[system]
        rows.append([origin.name])
        for metric in metrics:
            if metric not in result.metrics:
                rows[-1].append("")
                continue
            bound = origin.bound and METRICS[metric].statistics == "likelihood"
            score = Score(result.estimate(metric), METRICS[metric].digits, bound)
            if metric in base.metrics and plan.comparable(metric, system, reference):
                gap = result.minus(base, metric)
                score = replace(score, mark="▼▲"[gap.value > 0] * gap.beyond_noise)
            rows[-1].append(score)
    return Table("scores", title, ["System", *(METRICS[m].title for m in metrics)], rows)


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
    for shots, end in [*((str(n), f"@{n}shots") for n in plan.SHOTS), ("all", "")]:
        if system + end in known:
            other = baseline + end if baseline + end in known else baseline
            found[shots] = system + end, other, known[system + end].gain(known[other], "bpb")
    return found


def training_log(corpus: str, system: str) -> list[dict[str, float]]:
    """That of the latest run in the workspace, else the bundled one. Empty if none is kept."""
    for folder in (*run_folders(corpus, system)[:1], workspace.BUNDLED / corpus / system):
        if log := read_log(folder):
            return log
    return []


def read_log(folder: Path) -> list[dict[str, float]]:
    with suppress(OSError, ValueError):
        return list(map(json.loads, (folder / LOG).read_bytes().splitlines()))
    return []
