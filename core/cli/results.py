"""The command that shows stored results. It needs neither torch nor the corpus."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core.cli.command import Commands, Report, require_split
from core.errors import UserError

if TYPE_CHECKING:
    from core.evaluation.results import Results


def add_commands(commands: Commands) -> None:
    about = "show stored scores as tables"
    sub = commands.add("results", results, about, "corpus", "backbone", "tables")
    sub.add_argument(
        "--compare",
        nargs=2,
        type=str.lower,
        metavar="S[:RUN][@CONTROL]",
        help="a paired test of two",
    )


def results(args: Namespace) -> Report:
    from core.evaluation import seeds
    from core.evaluation.results import Results, load
    from core.systems.condition import Condition
    from core.systems.recipes import PRETRAINED, recipe_of

    found = load(args.corpus)
    if not (found.replies or found.sweeps):
        require_split(found.corpus)
        raise UserError(
            f"There are no results on {found.corpus}. Make them with "
            f"`friendshot reproduce --corpus {found.corpus}`, or for one system with `evaluate`."
        )
    if args.backbone == PRETRAINED and not any(recipe_of(s).twin for s in found.origins):
        raise UserError(
            f"There are no results on {found.corpus} with the pretrained backbone. Make them with "
            f"`friendshot reproduce --corpus {found.corpus} --backbone pretrained`."
        )
    if not args.compare:
        return all_tables(found, args.backbone, args.tables)
    pair, pooled = Results(found.corpus), seeds.pooled(found)
    if args.backbone == PRETRAINED:  # else a head may be named by its id, and set against its twin
        pair, found, pooled = (each.on(args.backbone) for each in (pair, found, pooled))
    for asked in map(Condition.parse, args.compare):
        label = str(asked)
        source = pooled if label in pooled.replies else found  # one seed's run has its own name
        if (key := source.find(label)) not in source.replies:
            known = ", ".join(dict.fromkeys([*found.labels(), *pooled.labels()]))
            raise UserError(f"There is no result for {label[:80]!r}. Choose from: {known}.")
        pair.replies[label] = source.replies[key]
        pair.origins[str(asked.plain)] = source.origin(key)
        if key in source.gamma:
            pair.gamma[label] = source.gamma[key]
    return side_by_side(pair, "test")


def all_tables(found: Results, backbone: str, folder: Path | None) -> Report:
    """With a `folder`, the tables are also written there."""
    from core.evaluation import empty_controls, formats, seeds, sweeps, tables

    found = seeds.pooled(found).on(backbone)
    every, title = tables.every_table(found), _title(found, "test")
    made = [table for table in every if table.rows]
    parts = [f"{title}\n{formats.LEGEND}", *(table.text() for table in made), _sources(found)]
    data = _data(empty_controls.without(found)) | {"empty_controls": empty_controls.reasons(found)}
    if folder:
        keys = {*(table.key for table in every), *sweeps.exported(folder)}
        # A sweep by itself is only a part of its corpus's results, and outdates none of the rest.
        adding = not found.replies and formats.holds_tables(folder, found.corpus)
        absent = set() if adding else keys - {table.key for table in made}
        formats.write(folder, title, made, sorted(absent))
        parts.append(f"Wrote them as Markdown, CSV and LaTeX to {folder}")
        data["tables"] = str(folder)
    return Report("\n\n".join(filter(None, parts)), formats.as_json(data))


def side_by_side(found: Results, split: str) -> Report:
    """One label's scores, or two labels' and their paired test."""
    from core.evaluation import empty_controls, formats
    from core.evaluation.tables.systems import comparison

    for reason in empty_controls.reasons(found).values():
        raise UserError(reason)
    labels, data = list(found.replies), _data(found, listed=True)
    title = f"{_title(found, split)}, with 95% intervals"
    lines = [comparison(found, labels, title).text()]
    if len(labels) == 2:
        first, second = found.replies.values()
        metrics = found.shared_metrics(*labels)
        data["difference"] = {metric: asdict(first.minus(second, metric)) for metric in metrics}
        if (same := first.same_replies(second)) is not None:
            data["same_replies"] = same
    for label, gamma in data["gamma"].items():
        lines.append(f"{label}: " + ", ".join(f"γ-{c} {share:.3f}" for c, share in gamma.items()))
    if bounds := data["style_match"]:
        figures = (f"{bound} {its['value']:.3f}" for bound, its in bounds.items())
        lines.append(f"style_match: {', '.join(figures)}. The ceiling is the real replies'.")
    for label in found.replies:
        if found.origin(label).bound:
            lines.append(f"{label}: ppl and bpb are upper bounds.")
    return Report("\n".join(lines), formats.as_json(data))


def _title(found: Results, split: str) -> str:
    if not found.replies:
        return found.corpus
    return f"{found.corpus}, {next(iter(found.replies.values())).newcomers} {split} newcomers"


def _sources(found: Results) -> str:
    groups: dict[str, list[str]] = {}
    for run in (run for run in found.labels() if run in found.origins):
        where = "Evaluated in your workspace" if run in found.own else "Bundled"
        preset = found.origins[run].preset
        groups.setdefault(f"{where}, {preset} preset" if preset else where, []).append(run)
    if len(groups) == 1:
        return f"{next(iter(groups))}."
    return "\n".join(f"{group}: {', '.join(systems)}" for group, systems in groups.items())


def _data(found: Results, listed: bool = False) -> dict[str, Any]:
    """Unless all are to be `listed` as systems, those with only likelihoods stand apart."""
    from core.evaluation.metrics import chance, rivals
    from core.evaluation.tables.gamma import PAPER_MARGINS, curve, has_strangers
    from core.evaluation.tables.style import over_strengths, style_bounds
    from core.systems import recipes
    from core.systems.condition import Condition
    from core.systems.recipe import PAST_THE_PAPER

    data: dict[str, Any] = {"corpus": found.corpus, "backbone": found.backbone or "small"}
    data |= {"systems": {}, "controls": {}}
    for label in found.labels():
        result = found.replies[label]
        scores = {metric: asdict(result.estimate(metric)) for metric in result.metrics}
        condition = Condition.parse(label)
        headline = condition.system in recipes.listed(PAST_THE_PAPER) and condition.shots is None
        data["systems" if listed or headline or result.whole else "controls"][label] = scores
        if "longest_run" in result.statistics:
            data.setdefault("longest_run", {})[label] = result.longest_run
        if result.seeds:
            data.setdefault("seeds", {})[label] = result.seeds
        count = result.newcomers
        data |= {"newcomers": count, "rivals": rivals(count), "chance": chance(count)}
    if found.sweeps:
        data["sweeps"] = list(map(asdict, found.sweeps))
    bounds = style_bounds(found)
    data["style_match"] = {bound: asdict(estimate) for bound, estimate in bounds.items()}
    measured = {label: table for label, table in found.gamma.items() if has_strangers(table)}
    for key, hidden in (("gamma", False), ("gamma_hidden", True)):
        curves = {label: curve(table, hidden) for label, table in measured.items()}
        data[key] = {
            label: {f"{c:g}": points[c].value for c in PAPER_MARGINS}
            for label, points in curves.items()
        }
    data["gamma_curves"] = {
        label: [
            {"hidden": hidden, "c": c, "speakers": table["speakers"][0].as_py(), **asdict(share)}
            for hidden in (False, True)
            for c, share in curve(table, hidden).items()
        ]
        for label, table in measured.items()
    }
    data["strength"] = {
        label: [
            row | {"style_match": match, "bpb": bits}
            for row, (match, bits) in zip(
                table.to_pylist(), over_strengths(table).values(), strict=True
            )
        ]
        for label, table in found.strength.items()
    }
    data["checkpoints"] = {
        run: {
            **asdict(origin),
            "signature": origin.signature,
            "earlier_turns": origin.earlier_turns,
        }
        for run, origin in found.origins.items()
    }
    return data
