"""The exceptions that are shown to users without a traceback."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from core import PLUGINS

_IN_CHECKOUT = (Path(__file__).parent.parent / "pyproject.toml").exists()
_TRAIN = "python core/train.py" if _IN_CHECKOUT else "friendshot train"


class Option(NamedTuple):
    """A command-line option that an error message mentions, with any value that it suggests."""

    name: str  # as the command line spells it, without the dashes
    value: str = ""

    def __str__(self) -> str:
        return f"--{self.name} {self.value}".rstrip()


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy.

    The message is given in parts, of which some may be options. `str` spells an option as its
    flag, and `worded` lets a page call it by its field's label:

        UserError("That corpus exists. Choose another ", Option("name"), ".")
    """

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(*parts)

    def __str__(self) -> str:
        return "".join(map(str, self.args))

    def worded(self, spell: Callable[[Option], str]) -> str:
        """The message, with each option as `spell` writes it."""
        if not any(isinstance(part, Option) for part in self.args):
            return str(self)  # a subclass may make its message from other arguments
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.args)


class Unusable(UserError):
    """A checkpoint is missing, damaged or made for another corpus. Running `command` mends that."""

    def __init__(self, problem: str, corpus: str, system: str) -> None:
        super().__init__(problem, corpus, system)
        self.problem = problem
        self.command = f"{_TRAIN} --corpus {corpus} --system {system}"
        for file in filter(None, os.environ.get(PLUGINS, "").split(os.pathsep)):
            self.command += f" --plugin {shlex.quote(file)}"

    def __str__(self) -> str:
        return f"{self.problem} Train it with `{self.command}`."


class NotDownloaded(UserError):
    """A pretrained model is needed, and is not on this machine."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return f"{self.model} is not here yet. Get it with `friendshot download {self.model}`."


class Stopped(KeyboardInterrupt):
    """A KeyboardInterrupt of a long job that saved its progress, and can be resumed."""
