"""Choosing among stored results, and what to say when there are none."""

from collections.abc import Sequence

from streamlit.delta_generator import DeltaGenerator

from app import link, navigation
from app.widgets import colours, text
from core.evaluation import plan
from core.evaluation.results import Results


def two_labels(
    results: Results, places: Sequence[DeltaGenerator], options: Sequence[str]
) -> tuple[str, str]:
    name = results.name
    best = next((s for s in ("friend-memory", plan.OURS) if s in options), options[-1])
    with places[0]:
        first = link.select("a", "System A", options, best, name, results.find)
    with places[1]:
        return first, link.select("b", "System B", options, plan.RIVAL, name, results.find)


def dots(results: Results) -> dict[str, str]:
    return {origin.name: colours.of(system) for system, origin in results.origins.items()}


def nothing_yet(corpus: str) -> None:
    text.notice(
        f"No system has been scored on {corpus} yet. Training from the Data page scores it too."
    )
    navigation.go("data", "Train and score on the Data page")
