"""The arguments of the `friendshot` command. Each command names the function that runs it."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from core.collect.xrpc import SERVICE
from core.download import DEFAULT_MODEL

_SHARED: dict[str, dict] = {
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
    "keep-names": {"action": "store_true", "help": "do not give the speakers pseudonyms"},
    "url": {"default": "http://127.0.0.1:8501", "help": "the app's address, for the links"},
    "replace": {"action": "store_true", "help": "replace a corpus of that name"},
}
_MODEL, _NEW = ("corpus", "system", "device"), ("name", "shots", "replace")
_PRESETS = ["tiny", "demo", "paper"]
Command = Callable[..., argparse.ArgumentParser]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="friendshot",
        description="Make a conversation model talk like a newcomer, from ten of their replies "
        "and from their friends.",
    )
    command = _commands_of(top)
    _systems(command)
    _corpora(command)
    _studies(_commands_of(command("study", None, "run a human evaluation")))
    return top


def _commands_of(parent: argparse.ArgumentParser) -> Command:
    commands = parent.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, runs: str | None, help: str, *shared: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".")
        for flag in shared:
            sub.add_argument(f"--{flag}", **_SHARED[flag])
        if runs:
            sub.set_defaults(runs=runs)
            sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    return command


def _systems(command: Command) -> None:
    sub = command("app", "app:serve", "open the app in a browser")
    sub.add_argument("--port", type=int, help="default: 8501, or the next free one")
    sub.add_argument(
        "--host", help="listen there, as 0.0.0.0 for other machines; a passphrase is then asked"
    )

    sub = command("train", "systems:train", "train a system, and its start", *_MODEL, "set")
    sub.add_argument("--preset", choices=_PRESETS, help="default: demo")
    sub.add_argument("--steps", type=int, help="default: the preset's")
    sub.add_argument("--seed", type=int, help="default: 0")
    sub.add_argument("--resume", action="store_true", help="go on with the latest run")

    sub = command("reply", "systems:reply", "reply as a newcomer would", *_MODEL, "friends")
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

    sub = command("evaluate", "evaluation:evaluate", "score a system now", *_MODEL, "friends")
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
    sub.add_argument(
        "--preset", choices=_PRESETS, help="default: the settings of pcm-ta, else demo"
    )

    sub = command("bundle", "systems:bundle", "copy a run to checkpoints/", "corpus", "system")
    sub.add_argument("--results", action="store_true", help="copy the corpus's results instead")


def _corpora(command: Command) -> None:
    sub = command("inspect", "corpora:inspect", "describe a corpus", "corpus")
    sub.add_argument("--newcomers", action="store_true", help="list the test newcomers")

    about = "make a corpus from a file, a folder or a ZIP archive"
    sub = command("import", "corpora:import_", about, *_NEW, "keep-names")
    sub.add_argument("source", metavar="SOURCE", type=Path)
    formats = "pairs, messages, convokit, reddit, slack, discord, telegram, weibo or tei"
    sub.add_argument("--format", help=f"{formats} (default: it is recognised)")
    sub.add_argument("--follows", type=Path, metavar="FILE", help="two columns: follower, followed")
    sub.add_argument("--undirected", action="store_true", help="each follow is a friendship")
    sub.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="say which column is which, as in --column speaker=Author",
    )
    sub.add_argument("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    sub.add_argument("--encoding", help="default: it is recognised")

    about = "make a corpus from a service's mutual follows and replies"
    sub = command("collect", "corpora:collect", about, "shots", "replace", "keep-names")
    sub.add_argument("network", choices=["bluesky"])
    sub.add_argument("handles", nargs="+", metavar="HANDLE", help="the accounts to start from")
    sub.add_argument("--name", default="bluesky", help="what to call the corpus (default: bluesky)")
    sub.add_argument("--speakers", type=int, default=300, help="default: 300")
    sub.add_argument("--posts", type=int, default=500, help="of each speaker (default: 500)")
    sub.add_argument("--service", default=SERVICE, metavar="URL")

    sub = command("member", "corpora:member", "add someone who joined later", "corpus")
    sub.add_argument("name", metavar="NAME")
    sub.add_argument(
        "--reply",
        action="append",
        default=[],
        metavar="TEXT",
        help="'message => their reply', or the reply alone; repeat it",
    )
    sub.add_argument("--friends", nargs="+", default=[], metavar="SPEAKER")
    sub.add_argument("--remove", action="store_true", help="take them out again")

    sub = command("synthesize", "corpora:synthesize", "generate a corpus of communities", *_NEW)
    sub.add_argument("--speakers", type=int, default=1200, help="default: 1200")
    sub.add_argument("--pairs", type=int, help="default: 40 for each speaker")
    sub.add_argument("--homophily", type=float, default=0.9, help="from 0 to 1 (default: 0.9)")
    sub.add_argument("--seed", type=int, default=0, help="default: 0")


def _studies(command: Command) -> None:
    def of_study(name: str, help: str, *shared: str) -> argparse.ArgumentParser:
        sub = command(name, f"studies:{name}", help, *shared)
        sub.add_argument("name", metavar="NAME")
        return sub

    sub = of_study("create", "freeze the replies, and make a link for each rater", "corpus", "url")
    sub.add_argument(
        "--protocol",
        choices=["quick", "paper"],
        default="quick",
        help="quick takes ten minutes (default)",
    )
    sub.add_argument("--mode", choices=["scales", "pairwise"], help="default: scales")
    sub.add_argument(
        "--systems", nargs="+", type=str.lower, metavar="S", help="`real` is the real reply"
    )
    for flag in ("speakers", "samples", "raters", "ratings-per-item", "seed"):
        sub.add_argument(f"--{flag}", type=int, metavar="N", help="default: the protocol's")

    command("list", "studies:list_", "list the studies")
    of_study("links", "show the raters' links", "url")
    of_study("report", "show the results so far")

    sub = of_study("export", "write out the ratings, or the report as LaTeX")
    sub.add_argument(
        "--format", choices=["csv", "jsonl", "latex"], help="default: by --out, else csv"
    )
    sub.add_argument("--out", type=Path, metavar="FILE", help="default: print it")

    sub = of_study("revoke", "make a rater's link stop working", "url")
    sub.add_argument("rater", type=int, metavar="RATER")
    sub.add_argument("--renew", action="store_true", help="give them a new link")

    sub = of_study("exclude", "leave a rater out of the results")
    sub.add_argument("rater", type=int, metavar="RATER")
    sub.add_argument("--reason", help="the report states it")
    sub.add_argument("--undo", action="store_true", help="count them again")

    sub = of_study("delete", "delete a study and its ratings")
    sub.add_argument("--yes", action="store_true", help="do not ask first")
