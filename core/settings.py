"""Parses, checks and completes the settings that `--set` names. `core.parts` declares them.

Settings are flat, as users type them and as cards store them.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from types import SimpleNamespace
from typing import Any

from core import parts
from core.errors import UserError
from core.parts import PRESETS, Setting

Settings = Mapping[str, Any]

MAX_STRENGTH = 10.0
DECLARED = {"preset": Setting("preset", PRESETS, "the defaults of all other settings")}
_PREFIX = re.compile("^(head|lm|pooled|start|context|memory|joint)_")  # a model or a phase
_ELSEWHERE = {  # what other tools call these
    "learning_rate": "lr",
    "beta": "lr",
    "alpha": "inner_lr",
    "batch_size": "speakers",
    "epochs": "steps",
    "model": "lm",
}
_PASSES, _FEWEST_STEPS = 11, 200  # more passes over a corpus would memorise it
# With so many pairs, the demo's pretraining sees each six times at most. Where it sees them more
# often, episodes on the same pairs overfit at this learning rate.
_MANY_PAIRS, _LR_ON_MANY_PAIRS = 96_000, 3e-5
_HEAD_PASSES, _FEWEST_HEAD_STEPS = 2, 20
_EPISODE = 20  # pairs, at ten shots


class Config(SimpleNamespace):
    """A run's settings as attributes, under the plain names that code reads: `config.inner_lr`."""


@dataclass(frozen=True)
class Sampling:
    """How a reply is sampled. The defaults are the paper's, and those of every table."""

    seed: int = 0  # of a single reply; a batch is given one for each
    top_k: int = 5
    temperature: float = 1.0
    strength: float = 1.0  # of the persona: 0 ignores the speaker, and above 1 exaggerates them
    copy_limit: int | None = 8  # tokens in a row from one remembered message; None is any number

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise UserError("The seed starts at 0.")
        if not (self.top_k >= 1 and 0 <= self.temperature < math.inf):
            raise UserError("top-k starts at 1, and the temperature starts at 0.")
        if self.copy_limit is not None and self.copy_limit < 1:
            raise UserError("The copy limit starts at 1.")
        if not 0 <= self.strength <= MAX_STRENGTH:
            raise UserError(f"The strength runs from 0 to {MAX_STRENGTH:g}.")

    def __str__(self) -> str:
        """The options but the seed, as in a score's signature: "top-k=5,temperature=1,…"."""
        values = {"top-k": self.top_k, "temperature": self.temperature}
        values |= {"strength": self.strength, "copy-limit": self.copy_limit or 0}
        return ",".join(f"{name}={value:g}" for name, value in values.items())


def declare(settings: Iterable[Setting]) -> None:
    """Register settings in `DECLARED`. Two different ones with the same name raise UserError."""
    for setting in settings:
        if DECLARED.setdefault(setting.name, setting) != setting:
            raise UserError(f"There is another setting called {setting.name}. Rename yours.")


def forget(settings: Iterable[Setting]) -> None:
    """Remove a plug-in's settings from `DECLARED`. Built-in ones among them stay."""
    for name in {setting.name for setting in settings} - _BUILT_IN:
        DECLARED.pop(name, None)


def resolve(changes: Settings, training_pairs: int | None = None) -> dict[str, Any]:
    """Return every setting, checked: its value in `changes`, else its default in their preset.

    With the corpus's number of `training_pairs`, some defaults follow its size.
    """
    settings = with_defaults(changes)
    check(settings)
    if training_pairs:
        settings |= _for_corpus(settings, training_pairs, given=changes)
    return settings


def with_defaults(settings: Settings) -> dict[str, Any]:
    """Fill in the preset's value for each missing setting. Only the preset's name is checked."""
    preset = settings.get("preset", "demo")
    if preset not in PRESETS:
        raise UserError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    return {name: setting.default_in(preset) for name, setting in DECLARED.items()} | dict(settings)


def pick(settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """Keep only the settings with these names. A missing one is refused."""
    try:
        return {name: settings[name] for name in names}
    except KeyError as error:
        raise UserError(f"Bad setting: {error.args[0]} is missing.") from None


def _for_corpus(settings: Settings, pairs: int, given: Settings) -> dict[str, Any]:
    """The defaults that depend on how many training pairs there are."""
    pretraining_pairs = round(pairs * (1 - settings["reserved_share"]))
    pooled_steps = _PASSES * pretraining_pairs // settings["pooled_batch"]
    head_steps = _HEAD_PASSES * pairs // (_EPISODE * settings["head_speakers"])
    defaults: dict[str, Any] = {
        "pooled_steps": min(settings["pooled_steps"], max(_FEWEST_STEPS, pooled_steps)),
        "head_steps": min(settings["head_steps"], max(_FEWEST_HEAD_STEPS, head_steps)),
    }
    if settings["preset"] == "demo" and pairs >= _MANY_PAIRS:
        defaults["lr"] = _LR_ON_MANY_PAIRS
    return {name: value for name, value in defaults.items() if name not in given}


def check(settings: Settings) -> None:
    """Raise UserError unless there is a preset, and each setting is of its type and in range."""
    _require("preset" in settings, "preset is missing")
    for name, value in settings.items():
        kind = _kind(name)
        fits = type(value) is kind or (kind, type(value)) == (float, int)
        _require(fits, f"{name} can't be {value!r}")
        if name.endswith(("dropout", "share")):
            _require(0 <= value <= 1, f"{name} runs from 0 to 1")
            _require(value < 1 or name.endswith("share"), f"{name} must be below 1")
        elif kind in (int, float):
            _require(math.isfinite(value) and value >= 0, f"{name} can't be {value}")
            _require(value > 0 or DECLARED[name].zero, f"{name} must be above 0")
    for width, attention_heads in (("width", "heads"), ("head_width", "head_heads")):
        if width in settings and attention_heads in settings:
            fits = settings[width] % (2 * settings[attention_heads]) == 0
            _require(fits, f"{width} must be a multiple of twice the {attention_heads}")
    settings = with_defaults(settings)
    _require(settings["seed"] < 2**32, "seed must be below 4294967296")
    _require(settings["precision"] in ("auto", "fp32", "bf16"), "precision is auto, fp32 or bf16")
    _require(settings["vocabulary"] >= 258, "vocabulary must be at least 258")
    _require(settings["max_tokens"] >= 2, "max_tokens must be at least 2")


def parse_setting(text: str) -> tuple[str, Any]:
    """Split a typed setting into its name and its value, as `lr=1e-3` into ("lr", 0.001)."""
    name, _, value = (part.strip() for part in text.partition("="))
    name = name.replace("-", "_")
    kind = _kind(name)
    try:
        return name, {"true": True, "false": False}[value.lower()] if kind is bool else kind(value)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise UserError(f"The setting {name} takes {wanted}, not {value!r}.") from None


def parse_settings(texts: Iterable[str], flags: Settings) -> dict[str, Any]:
    """Parse `--set` texts, and merge in the `flags` that are not None. A conflict is refused."""
    typed = dict(map(parse_setting, texts))
    for name, value in flags.items():
        if value is not None:
            agree = typed.setdefault(name, value) == value
            _require(agree, f"{name} can't be both {value} and {typed[name]}")
    return typed


def suggestion(name: str, known: Collection[str]) -> str:
    """The advice for an unknown setting: the closest of `known`, if any, and then all of them."""
    stem = _PREFIX.sub("", name.lower())
    stem = _ELSEWHERE.get(stem, stem)
    likely = sorted((other for other in known if _PREFIX.sub("", other) == stem), key=len)
    likely = likely or get_close_matches(name.lower(), known, n=1, cutoff=0.75)
    question = f"Did you mean {' or '.join(likely[:2])}? " if likely else ""
    return f"{question}Choose from: {', '.join(known)}." if known else ""


def describe(settings: Settings) -> str:
    """Name the preset, and each setting that differs from it: "tiny, steps=6"."""
    usual = resolve({"preset": settings["preset"]})  # which lacks those of an absent plug-in
    changed = (f"{name}={value}" for name, value in settings.items() if value != usual.get(name))
    return ", ".join([settings["preset"], *changed])


def differences(of_runs: Sequence[Settings]) -> list[str]:
    """For each run's settings, its preset and its changes among those on which runs disagree.

    The list is empty if none disagree. The seed does not count, nor does a setting that a run
    lacks.
    """
    values: dict[str, set[Any]] = {}
    for settings in of_runs:
        for name, value in settings.items():
            values.setdefault(name, set()).add(value)
    differing = {name for name, seen in values.items() if len(seen) > 1} - {"seed"}
    if not differing:
        return []
    shown = ({n: v for n, v in each.items() if n in differing or n == "preset"} for each in of_runs)
    return [describe(each) if each else "" for each in shown]


def _kind(name: str) -> type:
    """The type of a setting's values. An unknown name is refused."""
    if name not in DECLARED:
        raise UserError(f"There is no setting {name[:80]!r}. {suggestion(name, DECLARED)}")
    return type(DECLARED[name].default_in(PRESETS[0]))


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise UserError(f"Bad setting: {rule}.")


for _part in vars(parts).values():
    declare(_part.reads if isinstance(_part, parts.Part) else ())
declare([*parts.HEAD_SUBSTITUTES, *parts.SUBSTITUTES, *parts.EXECUTION])
_BUILT_IN = frozenset(DECLARED)
