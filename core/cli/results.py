"""The commands that show what is stored: runs, scores and cases. None of them needs torch."""

from argparse import Namespace
from pathlib import Path

from tabulate import tabulate

from core import settings, workspace
from core.cli.terminal import Report
from core.errors import UserError
from core.evaluation import formats, report, tables
from core.evaluation.results import Results
from core.evaluation.seeds import pooled
from core.importing.sources import BUILT_IN, load_corpus, require_split, stored_corpora
from core.systems.condition import Condition
from core.systems.recipes import RECIPES, SMALL, on_backbone, recipe
from core.workspace.runs import choose_default


def runs(args: Namespace) -> Report:
    corpus, fingerprint = workspace.corpus_name(args.corpus), None
    if corpus in stored_corpora() or corpus not in BUILT_IN:  # a list is not worth a download
        fingerprint = load_corpus(corpus).fingerprint
    system = args.system
    if args.default:
        chosen = Condition.parse(args.default)
        system = chosen.system
        recipe(system)  # refuses an unknown id
        choose_default(corpus, system, chosen.run or "", fingerprint)
    if system and not recipe(system).trainable:
        text = f"{system} needs no training, and has no runs."
        return Report(text, {"corpus": corpus, "runs": []})
    systems = [system] if system else RECIPES
    rows = [row for name in systems for row in report.describe_runs(corpus, name, fingerprint)]
    if not rows:
        require_split(corpus)
    lines = [
        [
            row["run"],
            "default" if row["default"] else row["state"],
            "" if row["validation_loss"] is None else f"{row['validation_loss']:.4f}",
            settings.describe(row["settings"]) if row["settings"] else "",
        ]
        for row in rows
    ]
    text = tabulate(lines, ["Run", "State", "Validation loss", "Settings"], disable_numparse=True)
    nothing = (
        f"Nothing is trained on {corpus}. `friendshot chat --corpus {corpus}` needs no training. "
        f"For the paper's method, run `friendshot train --corpus {corpus} --backbone pretrained`."
    )
    return Report(text if rows else nothing, {"corpus": corpus, "runs": rows})


def results(args: Namespace) -> Report:
    own_table = args.systems or args.metrics or args.against or args.out
    if own_table and (args.compare or args.tables):
        raise UserError(
            "--systems, --metrics, --against and --out make one table of your choice. Leave out "
            "--compare and --tables."
        )
    stored = report.stored(args.corpus, args.backbone)
    if args.compare:
        return side_by_side(report.only(stored, args.compare, args.backbone), "test")
    if not own_table:
        return all_tables(stored, args.backbone, args.tables)
    selection = report.select(stored, args.systems, args.metrics, args.against, args.backbone)
    table, data = selection.table(), report.as_json(selection.results, all_systems=True)
    scores = data["systems"]  # cut down to the table's rows and columns, in their order
    data["systems"] = {
        label: {name: scores[label][name] for name in selection.metrics if name in scores[label]}
        for label in selection.results.replies
    }
    if args.against:
        differences = {label: selection.differences(label) for label in data["systems"]}
        data["differences"] = formats.as_json(differences)
    if not args.out:
        return Report(table.text(), data)
    selection.write(args.out)
    return Report(f"{table.text()}\nWrote {args.out}", data | {"file": str(args.out)})


def case(args: Namespace) -> Report:
    from core.analysis import cases, figure  # their libraries take a second to import

    corpus, stored = load_corpus(args.corpus), report.stored(args.corpus)
    # A head goes by its own id here, so that the figure's commands need no --backbone.
    labels = [stored.find(on_backbone(label, args.backbone)) for label in args.systems]
    catalogue = cases.Catalogue(corpus, stored)
    number = catalogue.choose(labels, args.number)
    figure.write(catalogue.case(number, labels).redacted(corpus), args.out)
    return Report(f"Wrote case {number} to {args.out}", {"case": number, "file": str(args.out)})


def all_tables(stored: Results, backbone: str, folder: Path | None) -> Report:
    """Report every results table of one backbone. With a `folder`, also write them there."""
    on_both = pooled(stored)
    shown = on_both.on(backbone)
    every = tables.every_table(shown)
    texts = (table.text() for table in every if table.rows)
    parts = [f"{report.title(shown)}\n{formats.LEGEND}", *texts, _sources(shown)]
    if backbone == SMALL and len(shown.origins) < len(on_both.origins):
        parts.append("Add --backbone pretrained for the paper's systems on a language model.")
    data = report.as_json(shown)
    data["empty_controls"] = {s: lack.sentence for s, lack in shown.shortages.items() if lack.total}
    if folder:
        report.export(shown, every, folder)
        parts.append(f"Wrote them as Markdown, CSV and LaTeX to {folder}")
        data["tables"] = str(folder)
    return Report("\n\n".join(filter(None, parts)), data)


def _sources(shown: Results) -> str:
    """Say which runs' scores are bundled and which are the workspace's, by preset."""
    groups: dict[str, list[str]] = {}
    for run in (run for run in shown.labels() if run in shown.origins):
        where = "Evaluated in your workspace" if run in shown.own else "Bundled"
        preset = shown.origins[run].preset
        groups.setdefault(f"{where}, {preset} preset" if preset else where, []).append(run)
    if len(groups) == 1:
        return f"{next(iter(groups))}."
    return "\n".join(f"{group}: {', '.join(systems)}" for group, systems in groups.items())


def side_by_side(scored: Results, split: str) -> Report:
    """Report the scores of the one or two systems in `scored`, with a paired test if two."""
    labels, data = list(scored.replies), report.as_json(scored, all_systems=True)
    title = f"{report.title(scored, split)}, with 95% intervals"
    lines = [tables.comparison(scored, labels, title).text()]
    if len(labels) == 2:
        first, second = scored.replies.values()
        metrics = scored.shared_metrics(*labels)
        data["difference"] = formats.as_json({m: first.minus(second, m) for m in metrics})
        if (same := first.same_replies(second)) is not None:
            data["same_replies"] = same
    for label, gamma in data["gamma"].items():
        lines.append(f"{label}: " + ", ".join(f"γ-{c} {share:.3f}" for c, share in gamma.items()))
    if bounds := data["style_match"]:
        figures = (f"{bound} {estimate['value']:.3f}" for bound, estimate in bounds.items())
        lines.append(f"style_match: {', '.join(figures)}. The ceiling is the real replies'.")
    return Report("\n".join(lines), data)
