"""The `friendshot` command. Each module here declares some commands, beside what they do.

A command imports its libraries only when it runs, as torch takes seconds and most never need it.
"""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from core.cli import app, corpora, download, evaluation, importing, results, studies, systems
from core.cli.command import Commands
from core.errors import UserError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="friendshot",
        description="Make a conversation model talk like a newcomer, from ten of their replies "
        "and from their friends.",
    )
    commands = Commands(top)
    for module in (app, systems, download, evaluation, results, corpora, importing, studies):
        module.add_commands(commands)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows can't carry an emoji
        sys.stdout.reconfigure(errors="replace")
    args = parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("friendshot").setLevel(logging.INFO)
    try:
        report = args.run(args)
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
