"""What all commands share: the `Report` that they return, safe printing, and confirmation."""

import os
import re
import sys
from argparse import Namespace
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from core.errors import UserError

T = TypeVar("T")

# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Report(NamedTuple):
    """What a command prints when it has finished."""

    text: str  # for people
    data: dict[str, Any]  # for --json


def from_flags(kind: type[T], args: Namespace) -> T:
    """Build the dataclass `kind` from the parsed flags that have the names of its fields."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in vars(args).items() if name in names})


def printable(text: str) -> str:
    """Replace control characters and line breaks with spaces, so untrusted text prints safely."""
    return _CONTROLS.sub(" ", text)


def write(text: str) -> bool:
    """Print and flush text. Return False if the pipe is closed, as it is after `| head`."""
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:  # Python must not flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def can_ask() -> bool:
    """Whether standard input and standard error are terminals, so a person can be asked."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def confirm(warning: str, agreed: bool = False, name: str = "") -> None:
    """Say what is about to happen, and raise UserError unless the user has agreed or now does.

    They agree with a yes or, if the `name` of what will be deleted is given, by typing that.
    """
    print(warning, file=sys.stderr)
    if agreed:
        return
    if not can_ask():
        raise UserError("Nothing was changed. Add --yes if you mean it.")
    question = f"Type {name} to go on: " if name else "Go on? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ([name.lower()] if name else ["y", "yes"]):
        raise UserError("Nothing was changed.")
