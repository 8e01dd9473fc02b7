"""The commands that use a system, and that ship one."""

from __future__ import annotations

import logging
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from core.cli.command import Commands, Report
from core.errors import UserError

if TYPE_CHECKING:
    from core.data.corpus import Corpus
    from core.systems.outside import Named
    from core.systems.persona import Attribution, Share
    from core.systems.system import System

log = logging.getLogger("friendshot")
DEFAULT_SYSTEM = "pcm-ta"


def add_commands(commands: Commands) -> None:
    about = "reply as a newcomer would"
    sub = commands.add("reply", reply, about, "corpus", "backbone", "device", "friends")
    add_system_flags(sub)
    sub.add_argument("text", metavar="TEXT", help="the message to answer")
    about = "a name, a handle or an id (default: the first newcomer, else the busiest speaker)"
    sub.add_argument("--speaker", help=about)
    sub.add_argument(
        "--context",
        action="append",
        default=[],
        metavar="TURN",
        help="an earlier turn, for the context models and lm-*; repeat it, oldest first",
    )
    sub.add_argument("--seed", type=int, default=0, help="default: 0")
    sub.add_argument("--top-k", type=int, default=5, help="default: 5")
    sub.add_argument("--temperature", type=float, default=1.0, help="default: 1")
    about = "above 1 exaggerates what sets the speaker apart; 0 knows nobody (default: 1)"
    sub.add_argument("--strength", type=float, default=1.0, help=about)
    sub.add_argument(
        "--copy-limit",
        type=int,
        default=8,
        metavar="N",
        help="most tokens in a row that a memory repeats from one message (default: 8; 0 lifts it)",
    )
    either = sub.add_mutually_exclusive_group()
    either.add_argument("--explain", action="store_true", help="say where each token came from")
    either.add_argument(
        "--scored",
        action="store_true",
        help="print the reply that was stored for a held-out message when the system was scored",
    )

    about = "copy a run to checkpoints/"
    sub = commands.add("bundle", bundle, about, "corpus", "system", "backbone")
    sub.add_argument("--results", action="store_true", help="copy the corpus's results instead")
    sub.add_argument("--private", action="store_true", help="allow a corpus that is not built in")


def add_system_flags(parser: ArgumentParser) -> None:
    """A `--system` that may be live, and so keeps its letter case."""
    about = f"an id (default: {DEFAULT_SYSTEM}), ID:RUN, chat, or your own as package.module:name"
    parser.add_argument("--system", help=about)
    add_live_flags(parser)


def add_live_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="what to call your own system, or chat")
    parser.add_argument(
        "--endpoint",
        metavar="URL",
        help="chat's OpenAI-compatible server, which is sent the corpus's text; "
        "a key goes in FRIENDSHOT_CHAT_KEY",
    )
    parser.add_argument("--model", help="chat's model, as that server calls it")


def live_systems(labels: Sequence[str], args: Namespace, name: str | None) -> dict[str, Named]:
    """The live ones among these systems, as they were typed. `name` is for the first system."""
    from core.systems import chat, outside
    from core.systems.condition import split_control

    systems = [split_control(label)[0] for label in labels]
    found = {
        system: outside.Named(
            system, name if system == systems[0] else None, args.endpoint, args.model
        )
        for system in systems
        if outside.is_live(system)
    }
    if name and not (systems and systems[0] in found):
        raise UserError("--name is for --replies, chat, or a system as package.module:name.")
    for named in found.values():
        named.check()
    if outside.CHAT in map(str.lower, found):
        url = chat.completions_url(args.endpoint)
        log.warning("chat sends the corpus's text, and any that is typed, to %s.", url)
    elif args.endpoint or args.model:
        raise UserError("--endpoint and --model are for `--system chat`.")
    return found


def reply(args: Namespace) -> Report:
    from core.importing.sources import load_corpus
    from core.systems.outside import Live

    corpus = load_corpus(args.corpus)
    speaker = corpus.speakers[corpus.number(args.speaker or corpus.default_speaker)]
    if args.scored:
        return _scored_reply(args, corpus, speaker)
    label = args.system or DEFAULT_SYSTEM
    live = live_systems([label], args, args.name).get(label)
    system = live.open(corpus) if live else load(corpus, label, args)
    persona = system.persona(corpus.newcomer(speaker, friends=args.friends))
    sampling = {"seed": args.seed, "top_k": args.top_k, "temperature": args.temperature}
    sampling["strength"] = args.strength
    limit = args.copy_limit or None
    if isinstance(system, Live):
        system.refuse_unread(copy_limit=limit, **sampling)
    text = persona.reply(args.text, context=args.context, copy_limit=limit, **sampling)
    handle = corpus.handle(speaker)
    lines = [f"{corpus.display_name(speaker)}: {text}"]
    data: dict[str, Any] = {"reply": text, "speaker": speaker, "handle": handle}
    if args.explain:
        found = persona.explain(args.text, text)
        data["attribution"] = list(map(asdict, found))
        data["friend_weights"] = persona.friend_weights
        lines += ["", *(_sources(corpus, each) for each in found if each.token)]
    return Report("\n".join(lines), data)


def _scored_reply(args: Namespace, corpus: Corpus, speaker: str) -> Report:
    from core.analysis.cases import Catalogue
    from core.evaluation import results
    from core.systems.condition import Condition
    from core.systems.recipes import on_backbone

    condition = Condition.parse(on_backbone(args.system or DEFAULT_SYSTEM, args.backbone))
    label = str(condition if args.friends == "real" else condition.under(args.friends))
    catalogue, handle = Catalogue(corpus, results.load(corpus.name)), corpus.handle(speaker)
    text = catalogue.scored_reply(label, speaker, args.text, args.seed)
    line = f"{corpus.display_name(speaker)}: {text}"
    return Report(line, {"reply": text, "speaker": speaker, "handle": handle})


def _sources(corpus: Corpus, found: Attribution) -> str:

    def source(share: Share) -> str:
        who = f" {corpus.display_name(share.speaker)}" if share.speaker else ""
        quote = f" {textwrap.shorten(share.message, 40)!r}" if share.message else ""
        return f"{share.share:.0%} {share.source}{who}{quote}"

    return f"{found.token!r:14} " + ", ".join(source(s) for s in found.shares if s.share >= 0.1)


def bundle(args: Namespace) -> Report:
    from core.evaluation import plan, results
    from core.importing.sources import BUILT_IN, load_corpus
    from core.systems import loading
    from core.systems.recipes import on_backbone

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


def load(corpus: Corpus, name: str, args: Namespace) -> System:
    from core.systems import loading

    system = loading.load_system(corpus, name, backbone=args.backbone, device=args.device)
    if not system.card.finished:
        log.warning("Using step %d of an unfinished run of %s.", system.card.step, name)
    return system
