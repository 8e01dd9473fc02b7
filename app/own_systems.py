"""The user's own systems, which the pages put first: those of plug-ins, and outside ones."""

from contextlib import suppress

from core.errors import UserError
from core.systems.recipe import OUTSIDE
from core.systems.recipes import listed, recipe_of
from core.workspace import runs


def is_own(label: str) -> bool:
    """Whether a system comes from a plug-in or from outside, and not with Friendshot."""
    recipe = recipe_of(label)
    return bool(recipe.code) or recipe.group == OUTSIDE


def plug_ins(backbone: str | None) -> list[str]:
    """The ids of the systems that the app's plug-ins registered, on one backbone or on both."""
    return [system for system in listed(backbone=backbone) if recipe_of(system).code]


def trained_plug_ins(corpus: str, backbone: str) -> list[str]:
    """The plug-ins' systems that have a run on this corpus with the code that is loaded."""
    return [system for system in plug_ins(backbone) if any(_has_loaded_code(corpus, system))]


def edited_plug_ins(corpus: str) -> list[str]:
    """The plug-ins' systems that have runs on this corpus, but only with other code."""
    by_system = {system: _has_loaded_code(corpus, system) for system in plug_ins(None)}
    return [system for system, matches in by_system.items() if matches and not any(matches)]


def _has_loaded_code(corpus: str, system: str) -> list[bool]:
    """For each saved run of a system, whether it was trained with the code that is loaded."""
    matches = []
    for run in runs.saved_runs(corpus, system):
        with suppress(UserError):  # the page that opens a damaged run says what is wrong
            matches.append(recipe_of(system).has_code_of(run.card().config))
    return matches
