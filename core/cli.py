"""The `friendshot` command: its arguments, and how results and mistakes are printed."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from core.download import DEFAULT_MODEL
from core.errors import UserError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="friendshot",
        description="Make a conversation model talk like a newcomer, from ten of their replies "
        "and from their friends.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, runs: str, help: str, *shared: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".")
        sub.set_defaults(runs=runs)
        for flag in shared:
            sub.add_argument(f"--{flag}", **options[flag])
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    options: dict[str, dict] = {
        "corpus": {"default": "chitchat", "help": "chitchat (default), plays, synthetic or yours"},
        "system": {"default": "pcm-ta", "type": str.lower, "help": "default: pcm-ta"},
        "device": {"default": "auto", "choices": ["auto", "cpu", "cuda", "mps"]},
        "friends": {
            "default": "real",
            "choices": ["real", "strangers", "none"],
            "help": "strangers and none are controls",
        },
        "set": {
            "action": "append",
            "default": [],
            "metavar": "NAME=VALUE",
            "help": "change a setting, as in --set second_order=true; docs/training.md lists them",
        },
        "tables": {
            "type": Path,
            "metavar": "FOLDER",
            "help": "write the tables there, as Markdown, CSV and LaTeX",
        },
        "name": {"required": True, "help": "what to call the corpus"},
        "shots": {"type": int, "default": 10, "help": "size of a support set (default: 10)"},
        "replace": {"action": "store_true", "help": "replace a corpus of that name"},
    }
    model, new = ("corpus", "system", "device"), ("name", "shots", "replace")
    presets = ["tiny", "demo", "paper"]

    sub = command("app", "app:serve", "open the app in a browser")
    sub.add_argument("--port", type=int, help="default: 8501, or the next free one")

    sub = command("train", "systems:train", "train a system, and its start", *model, "set")
    sub.add_argument("--preset", choices=presets, help="default: demo")
    sub.add_argument("--steps", type=int, help="default: the preset's")
    sub.add_argument("--seed", type=int, help="default: 0")
    sub.add_argument("--resume", action="store_true", help="go on with the latest run")

    sub = command("reply", "systems:reply", "reply as a newcomer would", *model, "friends")
    sub.add_argument("text", metavar="TEXT", help="the message to answer")
    sub.add_argument("--speaker", help="an id or a handle (default: the first newcomer)")
    sub.add_argument(
        "--context",
        action="append",
        default=[],
        metavar="TURN",
        help="an earlier turn, for the context models; repeat it, oldest first",
    )
    sub.add_argument("--seed", type=int, default=0, help="default: 0")
    sub.add_argument("--top-k", type=int, default=5, help="default: 5")
    sub.add_argument("--temperature", type=float, default=1.0, help="default: 1")
    sub.add_argument(
        "--copy-limit",
        type=int,
        default=8,
        metavar="N",
        help="most tokens in a row that a memory repeats from one message (default: 8; 0 lifts it)",
    )
    sub.add_argument("--explain", action="store_true", help="say where each token came from")

    sub = command("download", "download:download", "get the pretrained language model")
    sub.add_argument("model", nargs="?", metavar="MODEL", help=f"default: {DEFAULT_MODEL}")
    sub.add_argument("--yes", action="store_true", help="do not ask first")

    sub = command("evaluate", "evaluation:evaluate", "score a system now", *model, "friends")
    sub.add_argument("--against", type=str.lower, metavar="S[@FRIENDS]", help="add a paired test")
    sub.add_argument("--quick", action="store_true", help="perplexity and bits per byte only")
    sub.add_argument("--validation", action="store_true", help="use the validation newcomers")

    sub = command("results", "results:results", "show stored scores as tables", "corpus", "tables")
    sub.add_argument(
        "--compare", nargs=2, type=str.lower, metavar="S[@CONTROL]", help="a paired test of two"
    )

    about = "train and evaluate what is missing, and write the tables"
    sub = command("reproduce", "evaluation:reproduce", about, "corpus", "device", "set", "tables")
    sub.add_argument("--systems", nargs="+", type=str.lower, metavar="S", help="default: all")
    sub.add_argument("--preset", choices=presets, help="default: the settings of pcm-ta, else demo")

    sub = command("bundle", "systems:bundle", "copy a run to checkpoints/", "corpus", "system")
    sub.add_argument("--results", action="store_true", help="copy the corpus's results instead")

    sub = command("inspect", "corpora:inspect", "describe a corpus", "corpus")
    sub.add_argument("--newcomers", action="store_true", help="list the test newcomers")

    sub = command("import", "corpora:import_", "make a corpus from a file or a folder", *new)
    sub.add_argument("source", metavar="SOURCE", type=Path)
    sub.add_argument("--format", default="tei", help="default: tei")

    sub = command("synthesize", "corpora:synthesize", "generate a corpus of communities", *new)
    sub.add_argument("--speakers", type=int, default=1200, help="default: 1200")
    sub.add_argument("--pairs", type=int, help="default: 40 for each speaker")
    sub.add_argument("--homophily", type=float, default=0.9, help="from 0 to 1 (default: 0.9)")
    sub.add_argument("--seed", type=int, default=0, help="default: 0")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows can't carry an emoji
        sys.stdout.reconfigure(errors="replace")
    args = _parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("friendshot").setLevel(logging.INFO)
    try:
        # Imported only now, as torch takes seconds and most commands never need it.
        module, function = args.runs.split(":")
        report = getattr(import_module(f"core.commands.{module}"), function)(args)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"\nStopped. {stop}".rstrip(), file=sys.stderr)
        return 130
    if report:
        try:
            print(json.dumps(report.data) if args.json else report.text, flush=True)
        except BrokenPipeError:  # `head` has seen enough; Python must not flush again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


if __name__ == "__main__":
    sys.exit(main())
