"""The command that trains and scores all that the tables lack: once, over seeds, or in a sweep."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from core import download, settings, workspace
from core.cli.command import Commands, Report, items
from core.cli.results import all_tables
from core.errors import Stopped, UserError

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    about = "train and evaluate what is missing, and write the tables"
    sub = commands.add(
        "reproduce", reproduce, about, "corpus", "backbone", "device", "set", "tables"
    )
    about = "default: all, or for a sweep pcm-ta"
    sub.add_argument("--systems", nargs="+", type=str.lower, metavar="S", help=about)
    sub.add_argument(
        "--preset", choices=settings.PRESETS, help="default: the bundled settings, else demo"
    )
    about = "train a run with each, and give their mean and standard deviation"
    sub.add_argument("--seeds", nargs="+", default=[], metavar="N", help=about)
    about = "train a run with each value of a setting, and compare them on validation newcomers"
    sub.add_argument("--sweep", action="append", default=[], metavar="NAME=A,B,C", help=about)


def reproduce(args: Namespace) -> Report:
    from core.evaluation import plan, results
    from core.evaluation import reproduce as reproduction
    from core.importing.sources import load_corpus
    from core.kernels.device import pick_device, tune_process
    from core.learning.cluster import Cluster
    from core.systems.recipes import PRETRAINED, SMALL, listed, on_backbone, recipe

    asked = items(args.systems or ([plan.OURS] if args.sweep else listed()))
    systems = [on_backbone(name, args.backbone) for name in asked]
    if args.backbone == PRETRAINED and not args.systems:
        systems = [name for name in systems if recipe(name).twin]
    changes = {"preset": args.preset} if args.preset else reproduction.bundled_settings(args.corpus)
    changes |= map(settings.parse_setting, args.set)
    # A mistake should not have to wait for hours of training.
    resolved = settings.resolve(changes)
    seeds = _varied("seed", args.seeds, changes)[1] if args.seeds else []
    swept = [_sweep(text, systems, changes, seeds) for text in args.sweep]
    models = {name: recipe(name).language_model(resolved) for name in systems}
    missing = {model for model in models.values() if model and not download.is_here(model)}
    if missing and not args.systems and args.backbone == SMALL:
        log.info(
            "Leaving out the pretrained systems: they need `friendshot download %s`.", *missing
        )
        systems = [name for name in systems if not models[name]]
    tune_process()
    corpus, cluster = load_corpus(args.corpus), Cluster(pick_device(args.device))
    log.info("Settings: %s.", settings.describe(settings.resolve(changes, corpus.training_pairs)))
    try:
        if swept:
            found = [
                reproduction.sweep(corpus, system, changes, name, values, seeds, cluster)
                for name, values in swept
                for system in systems
            ]
            return all_tables(
                results.Results(corpus.name, sweeps=found), args.backbone, args.tables
            )
        scored = reproduction.reproduce(corpus, systems, changes, cluster, seeds)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= {*systems}:
            reproduction.turn_dial(changes, cluster)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    usual = "tables" if args.backbone == SMALL else f"tables-{args.backbone}"
    folder = args.tables or workspace.results_folder(corpus.name) / usual
    return all_tables(results.load(corpus.name, scored), args.backbone, folder)


def _varied(name: str, given: Sequence[str], changes: settings.Settings) -> tuple[str, list[Any]]:
    """A setting's own spelling, and each of its values once, in order."""
    parsed = [settings.parse_setting(f"{name.lower()}={value}") for value in items(given)]
    if not parsed:
        raise UserError(f"Give {name[:80]} some values, as in --sweep ns_weight=0,0.1,1.")
    for setting, value in parsed:
        settings.resolve({**changes, setting: value})
    return parsed[0][0], sorted({value for _, value in parsed})


def _sweep(
    text: str, systems: Sequence[str], changes: settings.Settings, seeds: Sequence[int]
) -> tuple[str, list[Any]]:
    from core.systems.recipes import budget

    name, _, given = text.partition("=")
    name, values = _varied(name, [given], changes)
    if len(values) < 2:
        raise UserError("A sweep takes two values or more, as in --sweep ns_weight=0,0.1,1.")
    if name == "seed" and seeds:
        raise UserError("--seeds varies the seed already. Sweep another setting.")
    for system in systems:
        one, other = (budget(system, settings.resolve({**changes, name: v})) for v in values[:2])
        if one == other:
            raise UserError(f"{name} has no bearing on {system}. See docs/training.md.")
    return name, values
