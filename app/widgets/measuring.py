"""Choosing among stored results, and what to say when there are none."""

from collections.abc import Sequence

from streamlit.delta_generator import DeltaGenerator

from app import access, link, navigation, selection
from app.widgets import colours, text
from core.evaluation import plan
from core.evaluation.results import Results
from core.systems.recipes import on_backbone


def two_labels(
    results: Results, places: Sequence[DeltaGenerator], options: Sequence[str]
) -> tuple[str, str] | None:
    """Two different conditions to compare. If there are none, the page says why."""
    name = results.name
    if len(options) < 2:
        text.notice(f"Only {name(options[0])} is scored on {results.corpus}. It takes two.")
        navigation.go("data", "Train and score another on the Data page")
        return None
    plain = [label for label in options if label in results.origins]
    ours, paml = (on_backbone(system, link.backbone()) for system in (plan.OURS, plan.RIVAL))
    liked = (ours, plan.OURS) if ours != plan.OURS else ("friend-memory", ours)
    best = next(s for s in (*liked, *plain[::-1], *options) if s in options)
    rival = next(s for s in (paml, plan.RIVAL, *plain, *options) if s in options and s != best)
    with places[0]:
        first = link.select("a", "System A", options, best, name, results.find)
    with places[1]:
        second = link.select("b", "System B", options, rival, name, results.find)
    if first == second:
        text.notice("Choose two different systems.")
        return None
    return first, second


def dots(results: Results) -> dict[str, str]:
    return {results.name(run): colours.of(run) for run in results.origins}


def nothing_yet(corpus: str) -> None:
    if selection.has_split(corpus):
        advice = "" if access.read_only() else " Training from the Data page scores it too."
        text.notice(f"No system has been scored on {corpus} yet.{advice}")
        navigation.go("data", "Train and score on the Data page")
