"""The commands that train a system, and that list its runs."""

import logging
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from core import settings
from core.cli.command import Commands, Report, require_split
from core.errors import Stopped, UserError

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    about = "train a system, and its start"
    sub = commands.add("train", train, about, "corpus", "system", "backbone", "device", "set")
    sub.add_argument("--preset", choices=settings.PRESETS, help="default: demo")
    sub.add_argument("--steps", type=int, help="default: the preset's")
    sub.add_argument("--seed", type=int, help="default: 0")
    sub.add_argument("--tag", help="name the run, so that SYSTEM:TAG means it")
    sub.add_argument("--resume", action="store_true", help="go on with an interrupted run")

    sub = commands.add("runs", list_runs, "list the runs on a corpus", "corpus")
    sub.add_argument("--system", type=str.lower, help="default: all")
    sub.add_argument(
        "--default", type=str.lower, metavar="S:RUN", help="make the bare id S mean that run"
    )


def train(args: Namespace) -> Report | None:
    from core.importing.sources import load_corpus
    from core.kernels.device import pick_device, tune_process
    from core.learning.cluster import join
    from core.systems import training, typed_settings
    from core.systems.budgets import card_settings
    from core.systems.condition import Condition
    from core.systems.planning import Request
    from core.systems.recipes import on_backbone, recipe

    named = Condition.parse(on_backbone(args.system, args.backbone))
    steps = recipe(named.system).setting_for("steps")
    flags = {"preset": args.preset, steps: args.steps, "seed": args.seed}
    typed = settings.parse_settings(args.set, flags)
    if not recipe(named.system).writer:  # a mistake should not have to wait for a download
        typed_settings.require_read([(named.system, {})], typed, {})
    changes = typed_settings.spelt_for(named.system, typed)
    request = Request(named.system, changes, args.tag or named.run, args.resume)
    tune_process()
    with join(pick_device(args.device)) as cluster:
        if not cluster.leads:
            log.setLevel(logging.WARNING)
        try:
            trained = training.train(load_corpus(args.corpus), request, cluster)
        except Stopped as stop:
            raise Stopped(f"{stop} Add --resume to the same command to go on.") from None
    run, card = trained.run, trained.card
    label = str(Condition(run.system, run.names[0]))
    scores = f"Validation loss {card.validation_loss:.4f} nats per token"
    if card.step:
        scores += f", with the weights of step {card.step}"
    if card.inner_steps:
        scores += f". Adaptation: alpha {card.alpha}, steps {card.inner_steps}"
    lines = [f"Trained {label} on {card.corpus}: {run.folder}", scores + ".", trained.verdict]
    if not trained.is_default:
        choose = f"friendshot runs --corpus {card.corpus} --default {label}"
        lines.append(f"Use this run as `--system {label}`, or pick it with `{choose}`.")
    data = {"folder": str(run.folder), "run": label, "default": trained.is_default, **asdict(card)}
    data["config"] = card_settings(card.system, card.config)  # an older card has unread ones too
    return Report("\n".join(lines), data) if cluster.leads else None


def list_runs(args: Namespace) -> Report:
    from tabulate import tabulate

    from core import workspace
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
    rows = [row for s in ([system] if system else RECIPES) for row in _rows(corpus, s, fingerprint)]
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


def _rows(corpus: str, system: str, fingerprint: str | None) -> list[dict[str, Any]]:
    from core.systems.budgets import budget
    from core.systems.condition import Condition
    from core.workspace import runs

    try:
        default = runs.default_run(corpus, system, fingerprint)
    except UserError:
        default = None
    rows = []
    for run in dict.fromkeys([*runs.own_runs(corpus, system), *runs.saved_runs(corpus, system)]):
        row: dict[str, Any] = {"run": str(Condition(system, run.names[0])), "number": run.number}
        row |= {
            "folder": str(run.folder),
            "default": False,
            "validation_loss": None,
            "settings": {},
        }
        try:
            card = run.card() if run.has_checkpoint else None
            made_for, used = (card.fingerprint, card.config) if card else run.begun_with()
            row["settings"] = {"preset": used["preset"], **budget(system, used)}
        except UserError:
            rows.append(row | {"state": "damaged"})
            continue
        state = "finished" if run.finished else "unfinished"
        row["state"] = state if fingerprint in (None, made_for) else "for another version"
        row["default"] = run == default and run.finished
        rows.append(row | {"validation_loss": card and card.validation_loss})
    return rows
