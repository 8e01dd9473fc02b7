"""The commands that measure systems."""

import logging
from argparse import Namespace
from typing import cast

from core import download, workspace
from core.cli.command import Commands, Report
from core.cli.results import all_tables, side_by_side
from core.cli.systems import load
from core.errors import Stopped

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    sub = commands.add(
        "evaluate", evaluate, "score a system now", "corpus", "system", "device", "friends"
    )
    sub.add_argument("--against", type=str.lower, metavar="S[@FRIENDS]", help="add a paired test")
    sub.add_argument("--quick", action="store_true", help="perplexity and bits per byte only")
    sub.add_argument("--validation", action="store_true", help="use the validation newcomers")

    about = "train and evaluate what is missing, and write the tables"
    sub = commands.add("reproduce", reproduce, about, "corpus", "device", "set", "tables")
    sub.add_argument("--systems", nargs="+", type=str.lower, metavar="S", help="default: all")
    sub.add_argument(
        "--preset",
        choices=["tiny", "demo", "paper"],
        help="default: the settings of pcm-ta, else demo",
    )


def evaluate(args: Namespace) -> Report:
    from core.data.corpus import Friends
    from core.evaluation import embeddings, scores, store
    from core.importing.sources import load_corpus
    from core.learning.device import tune_process

    tune_process()
    corpus = load_corpus(args.corpus)
    speakers = corpus.validation_newcomers if args.validation else corpus.newcomers
    wanted: list[tuple[str, Friends]] = [(args.system, args.friends)]
    if args.against:
        other, _, control = args.against.partition("@")
        wanted.append((other, cast(Friends, control or "real")))
        corpus.newcomer(speakers[0], friends=wanted[1][1])  # refuses a wrong word before any work
    systems = {name: load(corpus, name, args.device).for_batches() for name, _ in wanted}
    found = store.Results(corpus.name, {name: scores.origin(s) for name, s in systems.items()})
    for name, friends in wanted:
        system, label = systems[name], name if friends == "real" else f"{name}@{friends}"
        measure = scores.likelihood if args.quick else scores.measure
        found.replies[label] = measure(system, speakers, friends)
        if system.recipe.aggregator and friends == "real" and not args.quick:
            found.gamma[label] = embeddings.gamma(system, speakers)
        if system.card.finished and not (args.quick or args.validation):
            store.write(
                corpus.name, "replies", label, found.origins[name], found.replies[label].table()
            )
            if label in found.gamma:
                store.write(corpus.name, "gamma", label, found.origins[name], found.gamma[label])
    return side_by_side(found, "validation" if args.validation else "test")


def reproduce(args: Namespace) -> Report:
    from core.evaluation import plan, store
    from core.evaluation import reproduce as reproduction
    from core.importing.sources import load_corpus
    from core.learning.cluster import Cluster
    from core.learning.config import configure, parse_setting
    from core.learning.device import pick_device, tune_process
    from core.systems.recipes import recipe

    systems = [name for names in args.systems or plan.SYSTEMS for name in names.split(",") if name]
    for name in systems:
        recipe(name)  # a mistake should not have to wait for hours of training
    changes = dict(map(parse_setting, args.set))
    configure(changes)
    tune_process()
    corpus, cluster = load_corpus(args.corpus), Cluster(pick_device(args.device))
    usual = {"preset": args.preset} if args.preset else reproduction.usual_settings(corpus)
    changes = usual | changes
    model = configure(changes).lm
    if not (args.systems or download.is_here(model)):
        log.info("Leaving out the pretrained systems: they need `friendshot download %s`.", model)
        systems = [name for name in systems if not recipe(name).backbone.pretrained]
    try:
        reproduction.reproduce(corpus, systems, changes, cluster)
        if corpus.name == plan.DIAL_OF and {plan.OURS, plan.RIVAL} <= {*systems}:
            reproduction.turn_dial(changes, cluster)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on.") from None
    folder = args.tables or workspace.results_folder(corpus.name) / "tables"
    return all_tables(store.load(corpus.name), folder)
