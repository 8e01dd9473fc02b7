"""The exceptions that are shown to users without a traceback."""

from pathlib import Path

_IN_CHECKOUT = (Path(__file__).parent.parent / "pyproject.toml").exists()
_TRAIN = "python core/train.py" if _IN_CHECKOUT else "friendshot train"


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


class Unusable(UserError):
    """A checkpoint is missing, damaged or made for another corpus. Running `command` mends that."""

    def __init__(self, problem: str, corpus: str, system: str) -> None:
        super().__init__(problem, corpus, system)
        self.problem = problem
        self.command = f"{_TRAIN} --corpus {corpus} --system {system}"

    def __str__(self) -> str:
        return f"{self.problem} Train it with `{self.command}`."


class NotDownloaded(UserError):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return f"{self.model} is not here yet. Get it with `friendshot download {self.model}`."


class Stopped(KeyboardInterrupt):
    """A long job was interrupted, and saved what it had."""
