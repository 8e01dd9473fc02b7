"""A condition is a run of a system, and a control on what it is told of the newcomers."""

import re
from dataclasses import dataclass, replace
from typing import cast, get_args

from core.data.corpus import Friends
from core.errors import UserError

_SPELLING = re.compile(r"(?P<system>[^:@]+)(?::(?P<run>[^:@]+))?(?:@(?P<control>[^:@]+))?")
_IN_WORDS = {
    "none": "no friends",
    "earlier": "earlier messages",
    "training": "training speakers",
    "1shots": "1 shot",
}


def split_control(label: str) -> tuple[str, str]:
    """Split a label at its @ into the system with any run, and the control ("real" if none).

    The first part keeps its letter case, as it may name Python code.
    """
    system, _, control = label.strip().partition("@")
    return system, control.lower() or "real"


@dataclass(frozen=True)
class Condition:
    """A run and a control, which print as a label: `paml@3shots` or `pcm-ta:seed1@strangers`."""

    system: str
    run: str | None = None  # a tag or a number; None is the system's default run
    friends: Friends = "real"
    shots: int | None = None  # None is a whole support set
    training_speakers: bool = False  # in place of newcomers, which only γ-c can have

    @classmethod
    def parse(cls, label: str) -> "Condition":
        if not (parts := _SPELLING.fullmatch(label.strip().lower())):
            raise UserError(f"Write {label[:80]!r} as SYSTEM, SYSTEM:RUN or SYSTEM@CONTROL.")
        return cls(parts["system"], parts["run"]).under(parts["control"] or "real")

    def under(self, control: str) -> "Condition":
        """The same run with this control, spelt as it is after an @."""
        plain = Condition(self.system, self.run)
        if control in get_args(Friends):
            return replace(plain, friends=cast(Friends, control))
        if shots := re.fullmatch(r"([0-9]{1,4})shots", control):
            return replace(plain, shots=int(shots[1]))
        if control == "training":
            return replace(plain, training_speakers=True)
        known = ", ".join(get_args(Friends))
        raise UserError(f"There is no control {control[:80]!r}. Choose from: {known}, 3shots.")

    @property
    def plain(self) -> "Condition":
        """The same run, with no control."""
        return self.under("real")

    @property
    def control(self) -> str:
        """The control as it is spelt after the @, or an empty text if there is none."""
        if self.shots is not None:
            return f"{self.shots}shots"
        if self.training_speakers:
            return "training"
        return "" if self.friends == "real" else self.friends

    def title(self, name: str) -> str:
        """The condition in words, after the system's name: "PCM+TA, run seed1, strangers"."""
        run = f"run {self.run}" if self.run else ""
        control = _IN_WORDS.get(self.control, self.control.replace("shots", " shots"))
        return ", ".join(filter(None, [name, run, control]))

    def __str__(self) -> str:
        run = f":{self.run}" if self.run else ""
        return self.system + run + (f"@{self.control}" if self.control else "")
