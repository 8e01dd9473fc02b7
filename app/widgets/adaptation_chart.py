"""The chart of an adaptation: how perplexity changes from stage to stage."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from app.traces import Course
from app.widgets import colours, stages
from core.evaluation.intervals import Floats
from core.evaluation.trace import Stage, turning_point
from core.wording import counted

_WIDE = 3  # how many gradient steps' room a stage with a name gets on the axis
_TICKS = {"nobody": "knows<br>nobody", "friends": "friends", "vector": "own<br>vector"}
_KINDS = ("nobody", "read", "friends", "vector", "step")  # in the order of any system's stages


def build(
    own: Course, rivals: Sequence[Course], planned: Sequence[Stage], lit: Stage, speaker: str
) -> go.Figure:
    """Chart the change in perplexity by stage, with the stage `lit` shaded.

    Solid lines are the speaker, and dotted ones the validation newcomers' mean. For every line,
    zero is `own` when it knows nobody, so that a gap between two lines is a true one.
    """
    before_steps = (stage for rival in rivals for stage in rival.stages if stage.kind != "step")
    axis = sorted({*planned, *before_steps}, key=lambda s: (_KINDS.index(s.kind), s.count))
    gaps = [1 if stage.kind == "step" and stage.count > 1 else _WIDE for stage in axis]
    places = dict(zip(axis, np.cumsum(gaps).tolist(), strict=True))
    figure, speaker = go.Figure(), escape(speaker, quote=False)
    if own.validation:
        _add_validation(figure, places, own, rivals)
    zero = own.snapshots[0].held_out_loss
    for course in (*rivals, own):
        changes = {each.stage: each.held_out_loss - zero for each in course.snapshots}
        colour, name = course.system.recipe.colour, stages.system_name(course.system)
        figure.add_scatter(
            **_line(places, changes, f"{name}, {speaker}"),
            name=name,
            mode="lines+markers",
            line={"color": colour, "width": 3.5 if course is own else 1.5},
            marker_size=[
                (13 if stage == course.tuned.stage else 6) if stage in changes else 0
                for stage in places
            ],
            marker_symbol=["star" if s == course.tuned.stage else "circle" for s in places],
            marker_opacity=1,
            marker_line_width=0,
            legendrank=1 if course is own else 2,
        )
    shade = {"fillcolor": colours.GREY, "opacity": 0.2, "line_width": 0, "layer": "below"}
    figure.add_shape(x0=places[lit] - 0.5, x1=places[lit] + 0.5, y0=0, y1=1, yref="paper", **shade)
    if (turn := turning_point(own.snapshots)) and turn[1]:
        corner = {"x": places[axis[-1]], "y": 1, "yref": "paper", "xanchor": "right"}
        figure.add_annotation(
            text="too many steps overfit →", showarrow=False, xshift=-20, **corner
        )
    ticked = [s for s in axis if s.kind != "step" or s.count == 1 or s.count % 2 == 0]
    return figure.update_layout(
        height=385,
        margin={"l": 0, "r": 0, "t": 0, "b": 0},
        dragmode=False,
        showlegend=True,
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        legend_itemclick=False,
        legend_itemdoubleclick=False,
        xaxis={
            "tickvals": [places[stage] for stage in ticked],
            "ticktext": list(map(_tick, ticked)),
            "tickangle": 0,
            "range": [_WIDE - 1, places[axis[-1]] + 1],
            "title": "stage, then gradient step" if axis[-1].kind == "step" else "stage",
        },
        yaxis={"title": "perplexity (lower is better)", "tickformat": "+.1~%", "zeroline": True},
        yaxis_labelalias={"+0%": "0%"},
    )


def _add_validation(
    figure: go.Figure, places: Mapping[Stage, int], own: Course, rivals: Sequence[Course]
) -> None:
    """Add each system's mean over the validation newcomers, and a band for their middle half."""
    assert own.validation
    zero = own.validation.at(own.validation.stages[0])
    for course in (own, *rivals):
        if not (curves := course.validation):
            continue
        colour = course.system.recipe.colour
        changes: dict[Stage, Floats] = {s: curves.at(s) - zero for s in curves.stages}
        if course is own:
            tint = "rgba({}, {}, {}, 0.13)".format(*hex_to_rgb(colour))
            for quantile, fill in ((0.25, "none"), (0.75, "tonexty")):
                edge = {s: np.quantile(each, quantile) for s, each in changes.items()}
                band = {"mode": "lines", "line_width": 0, "fill": fill, "fillcolor": tint}
                figure.add_scatter(**_line(places, edge), **band, showlegend=False)
        mean = {stage: each.mean() for stage, each in changes.items()}
        figure.add_scatter(
            **_line(places, mean, f"{stages.system_name(course.system)}, validation mean"),
            mode="lines",
            line={"color": colour, "width": 1.5, "dash": "dot"},
            name=f"mean of {counted(len(zero), 'newcomer')}",
            showlegend=course is own,
        )


def _line(
    places: Mapping[Stage, int], changes: Mapping[Stage, float], hover: str = ""
) -> dict[str, Any]:
    """A line's points, from changes in loss. It is level through a stage that its system lacks."""
    axis = list(places)
    last = max(place for place, stage in enumerate(axis) if stage in changes)
    heights: list[float] = []
    for stage in axis[: last + 1]:
        heights.append(stages.in_perplexity(changes[stage]) if stage in changes else heights[-1])
    points = {"x": list(places.values())[: last + 1], "y": heights}
    if not hover:
        return points | {"hoverinfo": "skip"}
    texts = [f"{hover}<br>{stages.change(height)}" for height in heights]
    return points | {"hovertext": texts, "hoverinfo": "text"}


def _tick(stage: Stage) -> str:
    if stage.kind == "read":
        return f"{stage.count}<br>read"
    return _TICKS.get(stage.kind) or str(stage.count)
