"""The command that scores a system now: one of ours, a live one, or a file of replies."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from core.cli.command import Commands, Report
from core.cli.results import side_by_side
from core.cli.systems import DEFAULT_SYSTEM, add_system_flags, live_systems, load, refuse_unused_lm
from core.errors import Stopped, UserError

if TYPE_CHECKING:
    from core.data.corpus import Corpus
    from core.evaluation.evaluate import Entry
    from core.evaluation.results import Results
    from core.systems.outside import Named


def add_commands(commands: Commands) -> None:
    about = "score a system now"
    sub = commands.add("evaluate", evaluate, about, "corpus", "backbone", "device", "friends", "lm")
    add_system_flags(sub)
    about = 'score lines of {"id", "reply"}, with the ids of `export`, under --name'
    sub.add_argument("--replies", type=Path, metavar="FILE", help=about)
    sub.add_argument("--replace", action="store_true", help="replace the scores of that --name")
    sub.add_argument("--against", metavar="S[:RUN][@FRIENDS]", help="add a paired test")
    sub.add_argument("--quick", action="store_true", help="perplexity and bits per byte only")
    sub.add_argument("--validation", action="store_true", help="use the validation newcomers")
    about = "in place of the run's own; such scores are not stored"
    sub.add_argument("--alpha", type=float, help=f"the step size of adaptation, {about}")
    sub.add_argument("--steps", type=int, help=f"the steps of adaptation, {about}")


def evaluate(args: Namespace) -> Report:
    from core.evaluation import evaluate as evaluation
    from core.importing.sources import load_corpus
    from core.kernels.device import tune_process
    from core.systems.outside import Live
    from core.systems.recipes import PRETRAINED

    if args.replies and (args.system or args.friends != "real" or not args.name):
        raise UserError("--replies needs a --name, and takes no --system or --friends.")
    labels = [] if args.replies else [args.system or DEFAULT_SYSTEM]
    tune_process()
    corpus = load_corpus(args.corpus)
    stored = _stored_rival(args)
    if args.against and not stored:
        labels.append(args.against)
    refuse_unused_lm(labels, args)
    live = live_systems(labels, args, None if args.replies else args.name)
    entries = [_entry(corpus, label, live, args) for label in labels]
    if args.replies:
        from_file = evaluation.Entry.from_file(corpus, args.replies, args.name, args.validation)
        entries.insert(0, from_file)
    if args.friends != "real":
        condition = replace(entries[0].condition, friends=args.friends)
        entries[0] = replace(entries[0], condition=condition)
    if args.alpha is not None or args.steps is not None:
        entries[0] = entries[0].adapting(args.steps, args.alpha)
    first, last = entries[0], entries[-1]
    if first.condition.plain == last.condition.plain and first.system.card != last.system.card:
        raise UserError(f"Both are called {first.condition.system}. Give the first a --name.")
    if stored and str(first.condition) in stored.replies:
        raise UserError(f"Both are called {first.condition}. Give the new one another --name.")
    namesake = stored.origins.get(first.condition.system) if stored else None
    if namesake and namesake.digest != first.system.card.digest:
        raise UserError(
            f"The scores of {args.against} are of another version of {first.condition.system}. "
            "Give this one another --name, or score both anew: name the control as --system does."
        )

    try:
        found = evaluation.evaluate(corpus, entries, args.quick, args.validation, args.replace)
    except KeyboardInterrupt:
        raise Stopped("Run the same command to go on." if args.endpoint else "") from None
    for entry in entries:
        if isinstance(entry.system, Live):
            entry.system.forget()
    if stored:
        found.origins = stored.origins | found.origins
        found.replies |= stored.replies
    if args.backbone == PRETRAINED:
        found = found.on(args.backbone)
    return side_by_side(found, "validation" if args.validation else "test")


def _entry(corpus: Corpus, label: str, live: dict[str, Named], args: Namespace) -> Entry:
    from core.evaluation.evaluate import Entry
    from core.systems.condition import Condition, split_control
    from core.systems.recipes import on_backbone

    system, control = split_control(label)
    if named := live.get(system):
        condition = Condition(named.id).under(control)
        return Entry(condition, named.open(corpus, resumable=True))
    condition = Condition.parse(on_backbone(label, args.backbone))
    return Entry(condition, load(corpus, str(condition.plain), args).for_batches())


def _stored_rival(args: Namespace) -> Results | None:
    """The scores of `--against`, if it is an outside system that only they stand for here."""
    from core.evaluation import results
    from core.systems.condition import Condition
    from core.systems.outside import CHAT
    from core.systems.recipes import RECIPES

    if not args.against:
        return None
    rival = Condition.parse(args.against)
    if rival.run or rival.system in RECIPES or (rival.system == CHAT and args.endpoint):
        return None
    found, label = results.load(args.corpus), str(rival)
    if label not in found.replies:
        return None
    if args.quick or args.validation:
        raise UserError(f"Only test replies of {label} are stored: no --quick or --validation.")
    origins, replies = {rival.system: found.origin(label)}, {label: found.replies[label]}
    return results.Results(found.corpus, origins, replies=replies)
