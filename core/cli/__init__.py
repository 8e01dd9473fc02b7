"""The `friendshot` command. `arguments` declares each command, and another module here runs it.

A command's module is imported only to run it, as torch takes seconds and most never need it.
"""

import io
import json
import logging
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from core.cli.arguments import parser
from core.cli.terminal import write
from core.errors import UserError
from core.systems.users_code import load_plugins
from core.workspace import locks


def main(argv: Sequence[str] | None = None) -> int:
    _write_utf8()
    args = parser().parse_args(argv)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("friendshot").setLevel(logging.INFO)
    try:
        load_plugins(args.plugin)
        with locks.using(args.corpus) if args.uses_corpus else nullcontext():
            report = pkgutil.resolve_name(f"{__name__}.{args.run}")(args)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"\nStopped. {stop}".rstrip(), file=sys.stderr)
        return 130
    if report:
        write((json.dumps(report.data) if args.json else report.text) + "\n")
    return 0


def _write_utf8() -> None:
    """Make redirected output UTF-8, as Windows' code page has no emoji and often no Chinese."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if stream.isatty():
                stream.reconfigure(errors="replace")
            else:  # CSV has its own line ends, which Windows would double
                stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")
