"""The commands that train systems, score them, and show their runs and results."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from core import settings, workspace
from core.cli.command import Commands, Report, items, options, require_split
from core.cli.systems import add_system_flags
from core.errors import Stopped, UserError

if TYPE_CHECKING:
    from core.evaluation.results import Results


def add_commands(commands: Commands) -> None:
    about = "train a system, after any pretraining that it needs"
    sub = commands.add("train", train, about, "corpus", "system", "backbone", "device", "set")
    sub.add_argument("--preset", choices=settings.PRESETS, help="default: demo")
    sub.add_argument("--steps", type=int, help="default: the preset's")
    sub.add_argument("--seed", type=int, help="default: 0")
    sub.add_argument("--tag", help="name the run, so that SYSTEM:TAG means it")
    sub.add_argument("--resume", action="store_true", help="go on with an interrupted run")

    sub = commands.add("runs", list_runs, "list the runs on a corpus", "corpus")
    sub.add_argument("--system", type=str.lower, help="default: all")
    about = "make the bare id S mean that run"
    sub.add_argument("--default", type=str.lower, metavar="S:RUN", help=about)

    about = "score a system now"
    sub = commands.add("evaluate", evaluate, about, "corpus", "backbone", "device", "friends", "lm")
    add_system_flags(sub)
    about = 'score lines of {"id", "reply", "nll"} under --name; several files are several seeds'
    files: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "type": Path}
    sub.add_argument("--replies", **files, metavar="FILE", help=about)
    sub.add_argument("--replace", action="store_true", help="replace the scores of that --name")
    sub.add_argument("--against", metavar="S[:RUN][@FRIENDS]", help="add a paired test")
    sub.add_argument("--quick", action="store_true", help="perplexity and bits per byte only")
    sub.add_argument("--validation", action="store_true", help="use the validation newcomers")
    about = "in place of the run's own; such scores are not stored"
    sub.add_argument("--alpha", type=float, help=f"the step size of adaptation, {about}")
    sub.add_argument("--steps", type=int, help=f"the steps of adaptation, {about}")

    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "type": str.lower}
    about = "train and evaluate what is missing, and write the tables"
    shared = "corpus", "backbone", "device", "set", "tables", "lm"
    sub = commands.add("reproduce", reproduce, about, *shared)
    sub.add_argument("--systems", **names, metavar="S", help="default: all, or for a sweep pcm-ta")
    about = "default: the bundled settings, else demo"
    sub.add_argument("--preset", choices=settings.PRESETS, help=about)
    about = "train a run with each, and give their mean and standard deviation"
    sub.add_argument("--seeds", nargs="+", default=[], metavar="N", help=about)
    about = "train a run with each value of a setting, and compare them on validation newcomers"
    sub.add_argument("--sweep", action="append", default=[], metavar="NAME=A,B,C", help=about)
    about = "measure only perplexity and bits per byte, without controls, for a tenth of the work"
    sub.add_argument("--likelihood-only", action="store_true", help=about)

    about = "show stored scores: all the tables, a paired test, or one table of your choice"
    sub = commands.add("results", results, about, "corpus", "backbone", "tables")
    about = "a paired test of two"
    sub.add_argument("--compare", nargs=2, type=str.lower, metavar="S[:RUN][@CONTROL]", help=about)
    own = sub.add_argument_group("one table of your choice, with each column's best in bold")
    own.add_argument("--systems", **names, metavar="S", help="its rows (default: all)")
    own.add_argument("--metrics", **names, metavar="M", help="its columns, as ppl bpb bleu4")
    own.add_argument("--against", metavar="S", help="star what differs from S beyond noise")
    own.add_argument("--out", type=Path, metavar="FILE", help="write it as .tex or .csv")

    about = "export a held-out reply, with the replies that systems were scored on, as a figure"
    sub = commands.add("case", case, about, "corpus", "backbone")
    sub.add_argument("--systems", **names, required=True, metavar="S", help="two or more")
    about = "as in a link to Cases (default: where the first system leads the second most)"
    sub.add_argument("--number", type=int, metavar="N", help=about)
    sub.add_argument("--out", type=Path, required=True, metavar="FILE", help="a .tex or .html file")


def train(args: Namespace) -> Report | None:
    from core import api
    from core.kernels.device import tune_process
    from core.systems.condition import Condition
    from core.systems.recipes import on_backbone, recipe

    system = Condition.parse(on_backbone(args.system, args.backbone)).system
    steps = recipe(system).setting_for("steps")
    flags = {"preset": args.preset, steps: args.steps, "seed": args.seed}
    chosen = {name: vars(args)[name] for name in ("backbone", "tag", "resume", "device")}
    tune_process()
    try:
        run = api.train(
            args.corpus, args.system, **chosen, **settings.parse_settings(args.set, flags)
        )
    except Stopped as stop:
        raise Stopped(f"{stop} Add --resume to the same command to go on.") from None
    if not run:  # another process of torchrun reports
        return None
    label, corpus = run["run"], run["corpus"]
    scores = f"Validation loss {run['validation_loss']:.4f} nats per token"
    if run["step"]:
        scores += f", with the weights of step {run['step']}"
    if run["inner_steps"]:
        scores += f". Adaptation: alpha {run['alpha']}, steps {run['inner_steps']}"
    lines = [f"Trained {label} on {corpus}: {run['folder']}", scores + ".", run["verdict"]]
    if not run["default"]:
        choose = f"friendshot runs --corpus {corpus} --default {label}"
        lines.append(f"Use this run as `--system {label}`, or pick it with `{choose}`.")
    return Report("\n".join(lines), run)


def list_runs(args: Namespace) -> Report:
    from tabulate import tabulate

    from core.evaluation.report import describe_runs
    from core.importing.sources import BUILT_IN, load_corpus, stored_corpora
    from core.systems.condition import Condition
    from core.systems.recipes import RECIPES, recipe
    from core.workspace import runs

    corpus, fingerprint = workspace.corpus_name(args.corpus), None
    if corpus in stored_corpora() or corpus not in BUILT_IN:  # a list is not worth a download
        fingerprint = load_corpus(corpus).fingerprint
    system = args.system
    if args.default:
        chosen = Condition.parse(args.default)
        system = chosen.system
        recipe(system)
        run = runs.named_run(corpus, system, chosen.run or "")
        if not run.finished or fingerprint not in (None, run.card().fingerprint):
            raise UserError(f"{chosen} is no finished run on this version of {corpus}.")
        runs.make_default(run)
    if system and recipe(system).writer:
        return Report(
            f"{system} needs no training, and has no runs.", {"corpus": corpus, "runs": []}
        )
    systems = [system] if system else RECIPES
    rows = [row for name in systems for row in describe_runs(corpus, name, fingerprint)]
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


def evaluate(args: Namespace) -> Report:
    from core.evaluation import evaluate as evaluation
    from core.importing.sources import load_corpus
    from core.kernels.device import tune_process

    tune_process()
    scored = evaluation.evaluate(load_corpus(args.corpus), options(evaluation.Request, args))
    return _side_by_side(scored, "validation" if args.validation else "test")


def reproduce(args: Namespace) -> Report:
    from core.evaluation import reproduce as reproduction
    from core.kernels.device import tune_process

    args.systems = items(args.systems)
    args.settings = settings.parse_settings(args.set, {"preset": args.preset})
    args.seeds = _values("seed", args.seeds)[1] if args.seeds else []
    args.sweeps = [_sweep(text, args.seeds) for text in args.sweep]
    tune_process()
    made = reproduction.reproduce(args.corpus, options(reproduction.Request, args))
    usual = "tables" if args.backbone == "small" else f"tables-{args.backbone}"
    folder = None if args.sweeps else workspace.results_folder(made.corpus) / usual
    return _all_tables(made, args.backbone, args.tables or folder)


def _values(name: str, given: Sequence[str]) -> tuple[str, list[Any]]:
    """A setting's own spelling, and each of the values that were typed for it once, in order."""
    parsed = [settings.parse_setting(f"{name.lower()}={value}") for value in items(given)]
    if not parsed:
        raise UserError(f"Give {name[:80]} some values, as in --sweep ns_weight=0,0.1,1.")
    return parsed[0][0], sorted({value for _, value in parsed})


def _sweep(text: str, seeds: Sequence[int]) -> tuple[str, list[Any]]:
    name, _, given = text.partition("=")
    name, values = _values(name, [given])
    if len(values) < 2:
        raise UserError("A sweep takes two values or more, as in --sweep ns_weight=0,0.1,1.")
    if name == "seed" and seeds:
        raise UserError("--seeds varies the seed already. Sweep another setting.")
    return name, values


def results(args: Namespace) -> Report:
    from core.evaluation import formats, report

    own_table = args.systems or args.metrics or args.against or args.out
    if own_table and (args.compare or args.tables):
        raise UserError(
            "--systems, --metrics, --against and --out make one table of your choice. Leave out "
            "--compare and --tables."
        )
    stored = report.stored(args.corpus, args.backbone)
    if args.compare:
        return _side_by_side(report.only(stored, args.compare, args.backbone), "test")
    if not own_table:
        return _all_tables(stored, args.backbone, args.tables)
    choice = items(args.systems), items(args.metrics), args.against
    selection = report.select(stored, *choice, args.backbone)
    table, data = selection.table(), report.as_json(selection.results, all_systems=True)
    rows = {label: data["systems"][label] for label in selection.results.replies}
    data["systems"] = {
        label: {metric: scores[metric] for metric in selection.metrics if metric in scores}
        for label, scores in rows.items()
    }
    if args.against:
        differences = {label: selection.differences(label) for label in data["systems"]}
        data["differences"] = formats.as_json(differences)
    if not args.out:
        return Report(table.text(), data)
    selection.write(args.out)
    return Report(f"{table.text()}\nWrote {args.out}", data | {"file": str(args.out)})


def case(args: Namespace) -> Report:
    from core.analysis import figure
    from core.analysis.cases import Catalogue
    from core.evaluation import report
    from core.importing.sources import load_corpus
    from core.systems.recipes import on_backbone

    corpus, stored = load_corpus(args.corpus), report.stored(args.corpus)
    # A head goes by its own id here, so that the figure's commands need no --backbone.
    labels = [stored.find(on_backbone(label, args.backbone)) for label in items(args.systems)]
    catalogue = Catalogue(corpus, stored)
    number = catalogue.choose(labels, args.number)
    figure.write(catalogue.case(number, labels).redacted(corpus), args.out)
    return Report(f"Wrote case {number} to {args.out}", {"case": number, "file": str(args.out)})


def _all_tables(stored: Results, backbone: str, folder: Path | None) -> Report:
    """Every table of one backbone. With a `folder`, they are also written there."""
    from core.evaluation import empty_controls, formats, report, tables
    from core.evaluation.results import pooled
    from core.systems.recipes import SMALL

    on_both = pooled(stored)
    shown = on_both.on(backbone)
    every = tables.every_table(shown)
    texts = (table.text() for table in every if table.rows)
    parts = [f"{report.title(shown)}\n{formats.LEGEND}", *texts, _sources(shown)]
    if backbone == SMALL and len(shown.origins) < len(on_both.origins):
        parts.append("Add --backbone pretrained for the paper's systems on a language model.")
    data = report.as_json(empty_controls.without(shown))
    data["empty_controls"] = empty_controls.reasons(shown)
    if folder:
        report.export(shown, every, folder)
        parts.append(f"Wrote them as Markdown, CSV and LaTeX to {folder}")
        data["tables"] = str(folder)
    return Report("\n\n".join(filter(None, parts)), data)


def _sources(shown: Results) -> str:
    """Which runs' scores are bundled and which are the workspace's, by preset."""
    groups: dict[str, list[str]] = {}
    for run in (run for run in shown.labels() if run in shown.origins):
        where = "Evaluated in your workspace" if run in shown.own else "Bundled"
        preset = shown.origins[run].preset
        groups.setdefault(f"{where}, {preset} preset" if preset else where, []).append(run)
    if len(groups) == 1:
        return f"{next(iter(groups))}."
    return "\n".join(f"{group}: {', '.join(systems)}" for group, systems in groups.items())


def _side_by_side(scored: Results, split: str) -> Report:
    """One label's scores, or two labels' and their paired test."""
    from core.evaluation import formats, report, tables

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
    lines += [f"{s}: ppl and bpb are upper bounds." for s in labels if scored.origin(s).bound]
    return Report("\n".join(lines), data)
