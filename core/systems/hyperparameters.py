"""Says which settings a system reads, and refuses a user's settings that it would ignore.

A system's hyperparameters are the settings on which two runs must agree to count as the same. Its
start is the run whose weights it begins with, which is usually its pretraining.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from core.errors import UserError
from core.settings import Settings, pick, resolve, suggestion, with_defaults
from core.systems.recipe import HEAD_SUFFIX, Recipe
from core.systems.recipes import RECIPES, recipe

_ONLY_BY_NAME = ("joint_lr",)  # it unfreezes a model, which a mere `lr` must not do


def hyperparameters(system: str, settings: Settings) -> dict[str, Any]:
    """The settings that decide a system's weights, with its pretraining's on the same backbone."""
    stages = takewhile(recipe(system).shares_backbone, _stages(system, settings))
    return pick(settings, (name for stage in [*stages][::-1] for name in stage.setting_names()))


def card_settings(system: str, settings: Settings) -> dict[str, Any]:
    """The settings that a run's card records: preset, hyperparameters, execution and fixed ones."""
    entry = recipe(system)
    names = ["preset", *hyperparameters(system, settings), *entry.execution_names()]
    read = entry.setting_names(with_fixed=True)
    return pick(settings, names) | {name: entry.fixed[name] for name in read if name in entry.fixed}


def run_settings(system: str, settings: Settings) -> dict[str, Any]:
    """The settings needed to train a system and every run that it is warm-started from."""
    stages = _stages(system, settings)[::-1]
    names = (
        name for stage in stages for name in (*stage.setting_names(), *stage.execution_names())
    )
    return pick(settings, ["preset", *names])


def _stages(system: str, settings: Settings) -> list[Recipe]:
    """The recipes of a system and of each system that it is warm-started from, its own first."""
    start = recipe(system).start_under(with_defaults(settings))
    return [recipe(system), *(_stages(start, settings) if start else ())]


def spelt_for(system: str, typed: Settings) -> dict[str, Any]:
    """Rename a user's settings to those that this system reads: for a head, `lr` to `head_lr`.

    If the user gave both names, both are kept, as the system's pretraining may read the plain one.
    """
    own = {name: _own_name(system, name) for name in typed}
    return {name if own[name] in typed else own[name]: value for name, value in typed.items()}


def require_read(runs: Sequence[tuple[str, Settings]], typed: Settings, defaults: Settings) -> None:
    """Raise UserError for a `typed` setting that none of the runs, or their pretraining, would use.

    Each run is a system's id, and the seed or swept value that it overrides. `defaults` hold where
    the user typed nothing.
    """
    unread, readable = dict.fromkeys(typed), dict[str, Any]()
    for system, varied in runs:
        used = run_settings(system, resolve({**defaults, **spelt_for(system, typed), **varied}))
        readable |= used
        # To ask for what a system does in any case is no mistake.
        used = {"tune": False, **recipe(system).fixed, **used}
        for name, value in typed.items():
            if value in (used.get(name), used.get(_own_name(system, name))):
                unread.pop(name, None)
    for name in unread:
        raise UserError(_why_unread(runs, name, typed, readable))


def _own_name(system: str, name: str) -> str:
    """The setting that a typed name means for this system: for a head, `lr` is `head_lr`."""
    own = recipe(system).substitutes.get(name, name)
    return name if own in _ONLY_BY_NAME else own


def _why_unread(
    runs: Sequence[tuple[str, Settings]], name: str, typed: Settings, readable: Settings
) -> str:
    """Explain why no run would use a typed setting. `readable` are those that some run reads."""
    for system, varied in runs:
        fixed, own = recipe(system).fixed, _own_name(system, name)
        if own in varied:
            return f"This command varies {name}, so no run has {typed[name]}. Leave that out."
        if own != name and own in typed and own in readable:
            return (
                f"For {system}, {name} means {own}, so it can't be both {typed[name]} and "
                f"{typed[own]}. Give one of them."
            )
        if name in fixed:
            return f"{system} always has {name}={fixed[name]}. Leave that setting out."
    systems = dict.fromkeys(system for system, _ in runs)
    problem = f"No run of {', '.join(systems)} reads {name}."
    heads = (RECIPES.get(system + HEAD_SUFFIX) for system in systems)
    if any(head and name in head.setting_names() for head in heads):
        problem += " A head does, with --backbone pretrained."
    return f"{problem} {suggestion(name, readable)}"
