"""The commands that measure systems."""

import logging
from argparse import Namespace
from dataclasses import replace

from core import download, settings, workspace
from core.cli.command import Commands, Report
from core.cli.results import all_tables, side_by_side
from core.cli.systems import load
from core.errors import Stopped, UserError

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    about = "score a system now"
    sub = commands.add("evaluate", evaluate, about, "corpus", "system", "device", "friends")
    sub.add_argument("--against", metavar="S[:RUN][@FRIENDS]", help="add a paired test")
    sub.add_argument("--quick", action="store_true", help="perplexity and bits per byte only")
    sub.add_argument("--validation", action="store_true", help="use the validation newcomers")

    about = "train and evaluate what is missing, and write the tables"
    sub = commands.add("reproduce", reproduce, about, "corpus", "device", "set", "tables")
    sub.add_argument("--systems", nargs="+", type=str.lower, metavar="S", help="default: all")
    sub.add_argument(
        "--preset", choices=settings.PRESETS, help="default: that of the bundled scores, else demo"
    )


def evaluate(args: Namespace) -> Report:
    from core.evaluation import embeddings, scores, store
    from core.evaluation.results import Results
    from core.importing.sources import load_corpus
    from core.kernels.device import tune_process
    from core.systems.condition import Condition
    from core.systems.model_system import ModelSystem

    conditions = [Condition.parse(args.system)]
    if args.friends != "real":
        conditions = [replace(conditions[0], friends=args.friends)]
    if args.against:
        conditions.append(Condition.parse(args.against))
    tune_process()
    corpus = load_corpus(args.corpus)
    speakers = corpus.validation_newcomers if args.validation else corpus.newcomers
    systems = {c: load(corpus, str(c.plain), args.device).for_batches() for c in conditions}
    for condition, system in systems.items():
        if condition.shots is not None or condition.training_speakers:
            raise UserError(f"`friendshot reproduce` measures {condition}, and `results` shows it.")
        if condition.friends == "earlier" and not system.recipe.reads_friends_messages:
            raise UserError(f"{condition.system} reads no message of a friend, earlier or later.")
        if args.quick and not system.has_likelihood:
            raise UserError(f"{condition.system} has no likelihood. Leave out --quick.")

    found = Results(corpus.name)
    for condition, system in systems.items():
        label, origin = str(condition), scores.origin(system)
        measure = scores.likelihood if args.quick else scores.measure
        found.origins[str(condition.plain)] = origin
        found.replies[label] = measure(system, speakers, condition.friends)
        with_gamma = system.recipe.prior and not (condition.control or args.quick)
        if with_gamma and isinstance(system, ModelSystem):
            found.gamma[label] = embeddings.gamma(system, speakers)
        if system.card.finished and not (args.quick or args.validation):
            table = found.replies[label].table()
            store.write(corpus.name, "replies", condition.control, origin, table)
            if label in found.gamma:
                store.write(corpus.name, "gamma", "", origin, found.gamma[label])
    return side_by_side(found, "validation" if args.validation else "test")


def reproduce(args: Namespace) -> Report:
    from core.evaluation import plan, results
    from core.evaluation import reproduce as reproduction
    from core.importing.sources import load_corpus
    from core.kernels.device import pick_device, tune_process
    from core.learning.cluster import Cluster
    from core.systems.recipes import listed, recipe

    systems = [name for names in args.systems or listed() for name in names.split(",") if name]
    changes = {"preset": args.preset or reproduction.bundled_preset(args.corpus)}
    changes |= map(settings.parse_setting, args.set)
    # A mistake should not have to wait for hours of training.
    resolved = settings.resolve(changes)
    models = {name: recipe(name).language_model(resolved) for name in systems}
    missing = {model for model in models.values() if model and not download.is_here(model)}
    if missing and not args.systems:
        log.info(
            "Leaving out the pretrained systems: they need `friendshot download %s`.", *missing
        )
        systems = [name for name in systems if not models[name]]
    tune_process()
    corpus, cluster = load_corpus(args.corpus), Cluster(pick_device(args.device))
    log.info("Settings: %s.", settings.describe(settings.resolve(changes, corpus.training_pairs)))
    try:
        scored = reproduction.reproduce(corpus, systems, changes, cluster)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= {*systems}:
            reproduction.turn_dial(changes, cluster)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    folder = args.tables or workspace.results_folder(corpus.name) / "tables"
    return all_tables(results.load(corpus.name, scored), folder)
