"""Charts of stored results and of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from app.widgets import colours
from core.evaluation.embeddings import COSINES
from core.evaluation.intervals import Estimate
from core.systems.condition import Condition

QUIET = {"displayModeBar": False}
_DASHES = ("solid", "dash", "dot")


def show(figure: go.Figure, x: str, y: str, height: int = 300, key: str | None = None) -> None:
    """Draw a chart in the app's style, with `x` and `y` as the titles of its axes."""
    if not figure.data:
        st.caption("There is nothing to draw yet.")
        return
    figure.update_layout(
        height=height,
        margin={"l": 0, "r": 10, "t": 10, "b": 0},
        dragmode=False,
        xaxis_title=x,
        yaxis_title=y,
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
    # Charts and widgets share one set of keys, and a widget's key is its name in the link.
    st.plotly_chart(figure, config=QUIET, key=key and f"chart {key}")


def estimates(points: Mapping[Any, Estimate], label: str, joined: bool = False) -> go.Figure:
    """Chart estimates with their 95% intervals, in the colour of the system `label`."""
    values = list(points.values())
    trace = go.Scatter(
        x=list(points),
        y=[e.value for e in values],
        error_y=_bars(values),
        mode="lines+markers" if joined else "markers",
        marker={"color": colours.of(label), "size": 10},
        hovertemplate="%{x}: %{y:.2f}<extra></extra>",
    )
    figure = go.Figure(trace).add_hline(0, line_color=colours.GREY)
    return figure.update_xaxes(type="category")


def gamma(curves: Mapping[str, tuple[str, Mapping[float, Estimate]]], c: float) -> go.Figure:
    """Chart γ-c over c, with a line at the chosen `c`. `curves` has names and points by label."""
    figure, systems = go.Figure(), [Condition.parse(label).system for label in curves]
    for n, (label, (name, points)) in enumerate(curves.items()):
        dash = _DASHES[systems[n + 1 :].count(systems[n]) % len(_DASHES)]
        line = {"color": colours.of(label), "dash": dash}
        figure.add_scatter(
            x=[*points], y=[e.value for e in points.values()], name=name, line=line, mode="lines"
        )
    return figure.add_vline(c, line_color=colours.GREY).update_yaxes(range=[0, 1.02])


def ranking(scores: Mapping[str, tuple[str, Estimate]], marks: Mapping[str, float]) -> go.Figure:
    """Chart scores as bars, highest first. `scores` has names and scores by label.

    Each of the `marks` is a named vertical line.
    """
    labels = sorted(scores, key=lambda label: scores[label][1].value)
    names, values = zip(*(scores[label] for label in labels), strict=True)
    bars = go.Bar(
        x=[e.value for e in values],
        y=names,
        orientation="h",
        error_x=_bars(values) | {"thickness": 1, "width": 0},
        marker_color=list(map(colours.of, labels)),
        hovertemplate="%{y}: %{x:.3f}<extra></extra>",
    )
    figure = go.Figure(bars).update_yaxes(range=[-0.6, len(labels) + 0.4], dtick=1)
    for name, value in marks.items():
        side = "top left" if value == max(marks.values()) else "top right"
        line = {"line_color": colours.GREY, "line_dash": "dot"}
        figure.add_vline(value, annotation_text=name, annotation_position=side, **line)
    return figure


def strengths(
    curves: Mapping[str, tuple[str, Mapping[float, tuple[Estimate, Estimate]]]],
) -> go.Figure:
    """Chart style match against bits per byte, with a point for each persona strength.

    `curves` has each label's name, and those two scores by strength.
    """
    figure = go.Figure()
    for label, (name, points) in curves.items():
        matches, bits = zip(*points.values(), strict=True)
        figure.add_scatter(
            x=[e.value for e in bits],
            y=[e.value for e in matches],
            error_y=_bars(matches) | {"thickness": 1},
            text=[f"{strength:g} " for strength in points],
            textposition="top left",
            name=name,
            mode="lines+markers+text",
            marker={"color": colours.of(label), "size": 10},
        )
    return figure


def _bars(values: Sequence[Estimate]) -> dict[str, Any]:
    """Plotly's error bars for these estimates' intervals."""
    return {
        "array": [e.high - e.value for e in values],
        "arrayminus": [e.value - e.low for e in values],
    }


def cosines(friends: Sequence[float], strangers: Sequence[float]) -> go.Figure:
    """Chart the histograms of friends' and of strangers' cosines."""
    middles = (COSINES[1:] + COSINES[:-1]) / 2
    hatched = {"color": colours.GREY, "pattern_shape": "/"}
    bars = [
        go.Bar(x=middles, y=strangers, name="strangers", marker=hatched, opacity=0.8),
        go.Bar(x=middles, y=friends, name="friends", marker_color=colours.FRIEND, opacity=0.7),
    ]
    return go.Figure(bars).update_layout(barmode="overlay", bargap=0.05)


def training(
    logs: Mapping[str, tuple[str, Sequence[Mapping[str, float]]]], column: str
) -> go.Figure:
    """Chart one `column` of the training logs by step. `logs` has names and logs by system."""
    figure = go.Figure()
    for system, (name, log) in logs.items():
        steps, losses = ([line[key] for line in log if column in line] for key in ("step", column))
        mode, colour = "lines" if len(steps) > 30 else "lines+markers", colours.of(system)
        if steps:
            figure.add_scatter(x=steps, y=losses, name=name, mode=mode, line_color=colour)
    return figure.update_layout(showlegend=True)
