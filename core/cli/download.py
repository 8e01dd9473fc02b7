"""The commands that download: a pretrained language model, or all that the app can use."""

import logging
import sys
from argparse import Namespace

from core import download as hub
from core.cli.command import Commands, Report
from core.errors import UserError

log = logging.getLogger("friendshot")


def add_commands(commands: Commands) -> None:
    sub = commands.add("download", download, "get the pretrained language model")
    sub.add_argument("model", nargs="?", metavar="MODEL", help=f"default: {hub.DEFAULT_MODEL}")
    sub.add_argument("--yes", action="store_true", help="do not ask first")
    commands.add("setup", setup, "get the plays and the pretrained model, if the network allows")


def download(args: Namespace) -> Report:
    model = args.model or hub.DEFAULT_MODEL
    if not hub.is_here(model):
        offer = f"{model} is a download of {hub.size(model) / 1e6:,.0f} MB from Hugging Face."
        offer = f"{offer} {hub.caveat(model)}".strip()
        if not (args.yes or sys.stdin.isatty()):
            raise UserError(f"{offer} Add --yes to get it.")
        print(offer, "" if args.yes else "Get it? [y/N] ", end="\n" * args.yes, file=sys.stderr)
        if not (args.yes or sys.stdin.readline().strip().lower() in ("y", "yes")):
            raise UserError("Nothing was downloaded.")
        hub.download(model)
    folder = hub.folder(model)
    return Report(f"{model} is in {folder}", {"model": model, "folder": str(folder)})


def setup(args: Namespace) -> Report:
    """A failed download is no error, as `make app` has to go on offline."""
    from core.importing import optional

    lacking = []
    for each in optional.missing():
        log.info("Getting %s.", each)
        try:
            each.fetch()
        except UserError as error:
            log.warning("%s", error)
            lacking.append(each)
    lines = [f"Going on without {each.name}. {each.without}" for each in lacking]
    return Report("\n".join(lines) or "Ready.", {"missing": [each.name for each in lacking]})
