"""Choosing among the systems that have been scored, and what to say when there are none."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app import access, link, navigation, own_systems, selection
from app.widgets import text
from core.evaluation import plan
from core.evaluation.results import Results
from core.systems.recipes import PRETRAINED, SMALL, on_backbone, plain_label


def two_labels(
    results: Results, places: Sequence[DeltaGenerator], options: Sequence[str]
) -> tuple[str, str] | None:
    """Draw the pickers of systems A and B, and give their labels, or say why they don't compare.

    They open on a plug-in's system against PCM+TA, or else on PCM+TA against PAML. When the
    backbone changes, each of the two becomes the same system on the new one.
    """
    name, backbone = results.name, link.backbone()
    if len(options) < 2:
        text.notice(f"Only {name(options[0])} is scored on {results.corpus}. It takes two.")
        navigation.go("data", "Train and score another on the Data page")
        return None

    def twin(label: str) -> str:
        """The same condition on the chosen backbone, if it is scored there."""
        other = on_backbone(plain_label(label), backbone)
        return other if other in options else label

    def select(key: str, default: str) -> str:
        link.option(key, options, default, results.find, scope=backbone, carry=twin)
        return st.selectbox(f"System {key.upper()}", options, key=key, format_func=name)

    plain = [label for label in options if label in results.origins]
    ours, rivals = ([twin(s), on_backbone(s, PRETRAINED)] for s in (plan.OURS, plan.RIVAL))
    if plug_ins := [s for s in map(twin, own_systems.plug_ins(SMALL)) if s in options]:
        ours, rivals = plug_ins, [*ours, *rivals]
    modelled = [label for label in plain[::-1] if "bpb" in results.replies[label].metrics]
    best = next(s for s in (*ours, *modelled, *plain[::-1], *options) if s in options)
    rival = next(s for s in (*rivals, *plain, *options) if s in options and s != best)
    with places[0]:
        first = select("a", best)
    with places[1]:
        second = select("b", rival)
    if first == second:
        text.notice("Choose two different systems.")
    elif not results.shared_metrics(first, second):
        text.notice(
            f"{name(first)} and {name(second)} have no metric in common: one was scored only on "
            "the replies that it wrote, and the other only on how well it predicts the real ones. "
            "Choose another pair."
        )
    else:
        return first, second
    return None


def nothing_yet(corpus: str) -> None:
    """Say that no system has been scored on a corpus, and how to change that."""
    if selection.has_split(corpus):
        advice = "" if access.read_only() else " Training from the Data page scores it too."
        text.notice(f"No system has been scored on {corpus} yet.{advice}")
        navigation.go("data", "Train and score on the Data page")
