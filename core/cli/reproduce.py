"""The command that trains and scores all that the tables lack: once, over seeds, or in a sweep."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from core import download, settings, workspace
from core.cli.command import Commands, Report, items
from core.cli.results import all_tables
from core.cli.systems import refuse_unused_lm
from core.errors import Stopped, UserError
from core.workspace.runs import Run

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    about = "train and evaluate what is missing, and write the tables"
    sub = commands.add(
        "reproduce", reproduce, about, "corpus", "backbone", "device", "set", "tables", "lm"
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
    from core.systems.budgets import run_settings
    from core.systems.recipes import PRETRAINED, SMALL, listed, on_backbone, recipe
    from core.systems.typed_settings import require_read, spelt_for

    asked = items(args.systems or ([plan.OURS] if args.sweep else listed()))
    systems = [on_backbone(name, args.backbone) for name in asked]
    if args.backbone == PRETRAINED and not args.systems:
        systems = [name for name in systems if recipe(name).twin]
    typed = settings.parse_settings(args.set, {"preset": args.preset})
    defaults = {} if args.preset else reproduction.bundled_settings(args.corpus)

    def changes(system: str) -> settings.Settings:
        return defaults | spelt_for(system, typed)

    # A mistake should not have to wait for hours of training.
    refuse_unused_lm(systems, args)
    models = {
        name: recipe(name).language_model(settings.resolve(changes(name))) for name in systems
    }
    if not args.systems and args.backbone == SMALL:
        # A model that --lm names is wanted, and so its absence is an error.
        optional = {n: m for n, m in models.items() if not (args.lm and recipe(n).chooses_lm)}
        left_out = _without_their_model(optional)
        systems = [name for name in systems if name not in left_out]
    if any(recipe(name).chooses_lm for name in systems):
        download.require_usable(args.lm or download.VOICE_MODEL, lora=True)
    seeds = _varied("seed", args.seeds)[1] if args.seeds else []
    sweeps = [_sweep(text, seeds) for text in args.sweep]
    swept = [
        (system, _swept_setting(system, name, values, typed, defaults), values)
        for name, values in sweeps
        for system in systems
    ]
    runs = [(system, {name: value}) for system, name, values in swept for value in values]
    runs = runs or [(system, {}) for system in systems]
    seeded = [(system, varied | {"seed": seed}) for system, varied in runs for seed in seeds]
    require_read(seeded or runs, typed, defaults)
    tune_process()
    corpus, cluster = load_corpus(args.corpus), Cluster(pick_device(args.device))
    used: dict[str, Any] = {}
    for name in systems:
        used |= run_settings(name, settings.resolve(changes(name), corpus.training_pairs))
    log.info("Settings: %s.", settings.describe(used))
    try:
        if swept:
            found = [
                reproduction.sweep(corpus, system, changes(system), name, values, seeds, cluster)
                for system, name, values in swept
            ]
            return all_tables(
                results.Results(corpus.name, sweeps=found), args.backbone, args.tables
            )
        scored: dict[str, Run] = {}
        for shared, group in groupby(systems, changes):
            scored |= reproduction.reproduce(corpus, list(group), shared, cluster, seeds, args.lm)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= {*systems}:
            reproduction.turn_dial(changes(plan.OURS), cluster)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    usual = "tables" if args.backbone == SMALL else f"tables-{args.backbone}"
    folder = args.tables or workspace.results_folder(corpus.name) / usual
    return all_tables(results.load(corpus.name, scored), args.backbone, folder)


def _without_their_model(models: dict[str, str | None]) -> list[str]:
    """The systems whose pretrained model is not downloaded. A note says how to get each model."""
    left_out = []
    for model in dict.fromkeys(filter(None, models.values())):
        if not download.is_here(model):
            systems = [system for system in models if models[system] == model]
            log.info("Leaving out %s, until `friendshot download %s`.", ", ".join(systems), model)
            left_out += systems
    return left_out


def _varied(name: str, given: Sequence[str]) -> tuple[str, list[Any]]:
    """A setting's own spelling, and each of its values once, in order."""
    parsed = [settings.parse_setting(f"{name.lower()}={value}") for value in items(given)]
    if not parsed:
        raise UserError(f"Give {name[:80]} some values, as in --sweep ns_weight=0,0.1,1.")
    return parsed[0][0], sorted({value for _, value in parsed})


def _sweep(text: str, seeds: Sequence[int]) -> tuple[str, list[Any]]:
    name, _, given = text.partition("=")
    name, values = _varied(name, [given])
    if len(values) < 2:
        raise UserError("A sweep takes two values or more, as in --sweep ns_weight=0,0.1,1.")
    if name == "seed" and seeds:
        raise UserError("--seeds varies the seed already. Sweep another setting.")
    return name, values


def _swept_setting(
    system: str,
    name: str,
    values: Sequence[Any],
    typed: settings.Settings,
    defaults: settings.Settings,
) -> str:
    """The swept setting as the system's card spells it. It has to bear on that system."""
    from core.systems.budgets import budget
    from core.systems.typed_settings import spelt_for

    (setting,) = spelt_for(system, {name: values[0]})
    changes = {**defaults, **spelt_for(system, typed)}
    one, other, *_ = (budget(system, settings.resolve(changes | {setting: v})) for v in values)
    if one == other:
        raise UserError(
            f"{name} has no bearing on {system}. {settings.suggestion(name, one)}".strip()
        )
    return setting
