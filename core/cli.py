"""The `friendshot` command: how results and mistakes are printed."""

import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from core.arguments import parser
from core.errors import UserError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows can't carry an emoji
        sys.stdout.reconfigure(errors="replace")
    args = parser().parse_args(argv)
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
