"""The commands that train systems, score them, and copy runs and results to checkpoints/."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from core import api, settings, workspace
from core.cli.arguments import items
from core.cli.results import all_tables, side_by_side
from core.cli.terminal import Report, from_flags
from core.errors import Stopped, UserError
from core.evaluation import plan, results
from core.importing.sources import BUILT_IN, load_corpus, require_split
from core.kernels.device import tune_process
from core.systems import loading
from core.systems.condition import Condition
from core.systems.recipes import on_backbone, recipe


def train(args: Namespace) -> Report | None:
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


def evaluate(args: Namespace) -> Report:
    from core.evaluation import evaluate as evaluation  # `train` needs none of its libraries

    corpus = load_corpus(args.corpus)
    corpus.require_split()
    tune_process()
    scored = evaluation.evaluate(corpus, from_flags(evaluation.Request, args))
    return side_by_side(scored, "validation" if args.validation else "test")


def reproduce(args: Namespace) -> Report:
    from core.evaluation import reproduce as reproduction

    require_split(args.corpus)
    args.settings = settings.parse_settings(args.set, {"preset": args.preset})
    args.seeds = _values("seed", ",".join(args.seeds))[1] if args.seeds else []
    args.sweeps = [_sweep(text, args.seeds) for text in args.sweep]
    tune_process()
    made = reproduction.reproduce(args.corpus, from_flags(reproduction.Request, args))
    usual = "tables" if args.backbone == "small" else f"tables-{args.backbone}"
    folder = None if args.sweeps else workspace.results_folder(made.corpus) / usual
    return all_tables(made, args.backbone, args.tables or folder)


def _values(name: str, given: str) -> tuple[str, list[Any]]:
    """Parse a setting's comma-separated values into (canonical name, sorted distinct values)."""
    parsed = [settings.parse_setting(f"{name.lower()}={value}") for value in items(given)]
    if not parsed:
        raise UserError(f"Give {name[:80]} some values, as in --sweep ns_weight=0,0.1,1.")
    return parsed[0][0], sorted({value for _, value in parsed})


def _sweep(text: str, seeds: Sequence[int]) -> tuple[str, list[Any]]:
    """Parse a --sweep, such as "lr=0.1,0.2", into its setting and its values."""
    name, _, given = text.partition("=")
    name, values = _values(name, given)
    if len(values) < 2:
        raise UserError("A sweep takes two values or more, as in --sweep ns_weight=0,0.1,1.")
    if name == "seed" and seeds:
        raise UserError("--seeds varies the seed already. Sweep another setting.")
    return name, values


def bundle(args: Namespace) -> Report:
    if not args.results and not recipe(system := Condition.parse(args.system).system).trainable:
        raise UserError(f"{system} is not trained, and so has no run. --results copies its scores.")
    corpus = load_corpus(args.corpus)
    if not (corpus.name in (*BUILT_IN, *plan.DIAL) or args.private):
        raise UserError(
            f"{corpus.name} is not a built-in corpus. A checkpoint holds its words, results hold "
            "replies made from it, and git tracks checkpoints/. Add --private if you mean it."
        )
    if not args.results:
        folder = loading.bundle(corpus, on_backbone(args.system, args.backbone)).folder
    elif bundled := results.bundle(corpus.name):
        folder = bundled
        for name in plan.DIAL if corpus.name == plan.DIAL_OF else ():
            results.bundle(name)
    else:
        raise UserError(
            f"The workspace has no results of the default runs on {corpus.name}. "
            f"Make them with `friendshot reproduce --corpus {corpus.name}`."
        )
    return Report(f"Wrote {folder}", {"folder": str(folder)})
