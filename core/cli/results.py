"""The command that shows stored results. It needs neither torch nor the corpus."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.cli.command import Commands, Report
from core.errors import UserError

if TYPE_CHECKING:
    from core.evaluation.store import Results

_CURVE = ["hidden", "c", "speakers", "value", "low", "high"]


def add_commands(commands: Commands) -> None:
    sub = commands.add("results", results, "show stored scores as tables", "corpus", "tables")
    sub.add_argument(
        "--compare", nargs=2, type=str.lower, metavar="S[@CONTROL]", help="a paired test of two"
    )


def results(args: Namespace) -> Report:
    from core.evaluation import store

    found = store.load(args.corpus)
    if not found.replies:
        raise UserError(
            f"There are no results on {found.corpus}. Make them with "
            f"`friendshot reproduce --corpus {found.corpus}`, or for one system with `evaluate`."
        )
    if not args.compare:
        return all_tables(found, args.tables)
    for label in args.compare:
        if label not in found.replies:
            known = ", ".join(sorted(found.replies))
            raise UserError(f"There is no result for {label[:80]!r}. Choose from: {known}.")
    found.replies = {label: found.replies[label] for label in args.compare}
    found.gamma = {label: table for label, table in found.gamma.items() if label in args.compare}
    return side_by_side(found, "test")


def all_tables(found: Results, folder: Path | None) -> Report:
    """With a `folder`, the tables are also written there."""
    from core.evaluation import formats, tables

    made, title = tables.tables(found), _title(found, "test")
    parts = [f"{title}\n{formats.LEGEND}", *(table.text() for table in made), _sources(found)]
    data = _data(found)
    if folder:
        formats.write(folder, title, made)
        parts.append(f"Wrote them as Markdown, CSV and LaTeX to {folder}")
        data["tables"] = str(folder)
    return Report("\n\n".join(parts), data)


def side_by_side(found: Results, split: str) -> Report:
    """One label's scores, or two labels' and their paired test."""
    from core.evaluation import plan, tables

    table = tables.comparison(found.replies, f"{_title(found, split)}, with 95% intervals")
    data = _data(found, listed=True)
    first, *others = found.replies.values()
    for other in others:
        shared = (
            metric
            for metric in first.metrics
            if metric in other.metrics and plan.comparable(metric, *found.replies)
        )
        data["difference"] = {metric: asdict(first.minus(other, metric)) for metric in shared}
    lines = [table.text()]
    for label, gamma in data["gamma"].items():
        lines.append(f"{label}: " + ", ".join(f"γ-{c} {share:.3f}" for c, share in gamma.items()))
    for label in found.replies:
        if found.origins[label.partition("@")[0]].bound:
            lines.append(f"{label}: ppl and bpb are upper bounds.")
    return Report("\n".join(lines), data)


def _title(found: Results, split: str) -> str:
    return f"{found.corpus}, {next(iter(found.replies.values())).newcomers} {split} newcomers"


def _sources(found: Results) -> str:
    groups: dict[str, list[str]] = {}
    for system, origin in found.origins.items():
        where = "Evaluated in your workspace" if system in found.own else "Bundled"
        groups.setdefault(f"{where}, {origin.preset} preset", []).append(system)
    if len(groups) == 1:
        return f"{next(iter(groups))}."
    return "\n".join(f"{group}: {', '.join(systems)}" for group, systems in groups.items())


def _data(found: Results, listed: bool = False) -> dict[str, Any]:
    """Unless all are to be `listed` as systems, those with only likelihoods stand apart."""
    from core.evaluation import plan, tables

    data: dict[str, Any] = {"corpus": found.corpus, "systems": {}, "controls": {}}
    order = [*plan.SYSTEMS, *found.origins]
    for label in sorted(sorted(found.replies), key=lambda s: order.index(s.partition("@")[0])):
        result = found.replies[label]
        scores = {metric: asdict(result.estimate(metric)) for metric in result.metrics}
        system, _, control = label.partition("@")
        headline = system in plan.BEYOND and control in ("", *plan.CONTROLS)
        data["systems" if listed or headline or result.whole else "controls"][label] = scores
        if "longest_run" in result.statistics:
            data.setdefault("longest_run", {})[label] = result.longest_run
        data["newcomers"] = result.newcomers
    measured = {label: table for label, table in found.gamma.items() if len(table)}
    for key, hidden in (("gamma", False), ("gamma_hidden", True)):
        curves = {label: tables.curve(table, hidden) for label, table in measured.items()}
        data[key] = {
            label: {f"{c:g}": points[c].value for c in tables.PAPER_MARGINS}
            for label, points in curves.items()
        }
    data["gamma_curves"] = {
        label: table.select(_CURVE).to_pylist() for label, table in measured.items()
    }
    data["checkpoints"] = {system: asdict(origin) for system, origin in found.origins.items()}
    return data
