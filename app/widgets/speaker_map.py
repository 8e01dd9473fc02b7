"""Draws speakers' embeddings: a close-up around one speaker, or a map of everyone."""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from app import naming
from app.widgets import colours
from core.analysis.speakers import Map, Surroundings
from core.data.corpus import Corpus
from core.evaluation.intervals import Floats

_LAYOUT = {
    "height": 450,
    "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
    "xaxis_visible": False,
    "yaxis_visible": False,
    "legend": {"orientation": "h", "y": 0, "itemclick": False, "itemdoubleclick": False},
}
_NAMED = 10  # friends in a close-up, the nearest first; more names would overlap
_RINGS = (0.9, 0.5, 0.0)  # cosines
_COMMUNITY = "#12b886"
_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)  # turning by it spreads any number of points evenly


def close_up(corpus: Corpus, around: Surroundings) -> go.Figure:
    """Chart a speaker in the middle and everyone at their true distance, in any direction."""

    def placed(cosines: Sequence[float], angles: Floats) -> Floats:
        return _distance(np.array(cosines))[:, None] * np.c_[np.cos(angles), np.sin(angles)]

    def spread(cosines: Mapping[str, float]) -> Floats:
        return placed(list(cosines.values()), 1 + _GOLDEN_ANGLE * np.arange(len(cosines)))

    figure = go.Figure(layout=_LAYOUT)
    for ring in _RINGS:
        radius = float(_distance(np.array(ring)))
        outline = {"color": colours.GREY, "width": 1, "dash": "dot"}
        corners = {"x0": -radius, "y0": -radius, "x1": radius, "y1": radius}
        figure.add_shape(type="circle", line=outline, layer="below", **corners)
        figure.add_annotation(
            x=0, y=-radius, text=f"cosine {ring:g}", showarrow=False, font_size=10
        )
    for name, cosines, marker in (
        ("strangers", around.strangers, {"color": colours.GREY, "size": 4, "opacity": 0.5}),
        ("their community", around.community, {"color": _COMMUNITY, "size": 6, "opacity": 0.7}),
    ):
        figure.add_trace(_points(corpus, list(cosines), spread(cosines), marker, name=name))

    # Named friends take turns to the right and to the left, where their names have room.
    friends, places = list(around.friends), spread(around.friends)
    named = min(len(friends), _NAMED)
    rows = np.arcsin(np.linspace(-0.9, 0.9, (named + 1) // 2 + 2)[1:-1]).repeat(2)[:named]
    angles = np.where(np.arange(named) % 2, np.pi + rows, -rows)
    places[:named] = placed(list(around.friends.values())[:named], angles)
    marker = {"color": colours.FRIEND, "size": 12}
    figure.add_trace(_points(corpus, friends, places, marker, name="friends"))
    for number, (friend, (x, y)) in enumerate(zip(friends[:named], places, strict=False)):
        side = (
            {"xanchor": "right", "xshift": -5} if number % 2 else {"xanchor": "left", "xshift": 5}
        )
        name = escape(naming.short_name(corpus, friend), quote=False)
        figure.add_annotation(x=x, y=y, text=name, showarrow=False, font_size=12, **side)

    before = None if around.alone is None else placed([around.alone], np.array([np.pi / 2]))[0]
    figure.add_traces(_stars(before, np.zeros(2)))
    return figure.update_yaxes(scaleanchor="x")


def everyone(
    corpus: Corpus, laid_out: Map, speaker: str, tints: Mapping[str, str], group: Collection[str]
) -> go.Figure:
    """Chart all speakers, with lines from the chosen one to their friends.

    `tints` has the colour of each speaker who is not grey, and those of `group` stand out.
    """

    def points(speakers: Sequence[str], marker: dict[str, Any], **options: Any) -> go.Scatter:
        places = laid_out.points[[laid_out.rows[s] for s in speakers]]
        return _points(corpus, speakers, places, marker, **options)

    by_look: dict[tuple[str, bool], list[str]] = {}
    for other in laid_out.speakers:
        by_look.setdefault((tints.get(other, colours.GREY), other in group), []).append(other)
    traces = [
        points(
            speakers,
            {"color": tint, "size": 5 + 3 * chosen, "opacity": 0.6 + 0.3 * chosen},
            showlegend=False,
        )
        for (tint, chosen), speakers in sorted(
            by_look.items(), key=lambda x: x[0][0] != colours.GREY
        )
    ]
    friends = [friend for friend in corpus.friends(speaker) if friend in laid_out.rows]
    before, after = laid_out.journey(speaker)
    if after is not None:
        ends = (laid_out.points[laid_out.rows[friend]] for friend in friends)
        traces.append(_line([p for end in ends for p in (after, end)], colours.FRIEND, "solid"))
    ring = {"symbol": "circle-open", "size": 22, "color": colours.FRIEND, "line_width": 2}
    return go.Figure(
        [*traces, points(friends, ring, name="friends"), *_stars(before, after)], _LAYOUT
    )


def _distance(cosines: Floats) -> Floats:
    """The distance between two unit vectors that have that cosine."""
    return np.sqrt((2 - 2 * cosines).clip(0))


def _points(
    corpus: Corpus, speakers: Sequence[str], places: Floats, marker: dict[str, Any], **options: Any
) -> go.Scatter:
    """Dots for these speakers. Each carries its number, so that a click or a lasso can name it."""
    x, y = places.round(3).T.tolist()
    return go.Scatter(
        x=x,
        y=y,
        mode="markers",
        marker=marker,
        customdata=list(map(corpus.number, speakers)),
        text=[escape(naming.display_name(corpus, s), quote=False) for s in speakers],
        hoverinfo="text",
        **options,
    )


def _stars(before: Floats | None, after: Floats | None) -> list[go.Scatter]:
    """Stars for the speaker from their own replies alone, and once friends are aggregated."""
    traces = [] if before is None or after is None else [_line([before, after], colours.OWN, "dot")]
    for place, symbol, name in (
        (before, "star-open", "before aggregation"),
        (after, "star", "the speaker"),
    ):
        if place is not None:
            marker = {"symbol": symbol, "size": 15, "color": colours.OWN, "line_width": 2}
            star = {"mode": "markers", "marker": marker, "name": name, "hoverinfo": "skip"}
            traces.append(go.Scatter(x=place[:1], y=place[1:], **star))
    return traces


def _line(path: Sequence[Floats], colour: str, dash: str) -> go.Scatter:
    x, y = np.reshape(path, (-1, 2)).T
    line = {"color": colour, "width": 1.5, "dash": dash}
    return go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", showlegend=False)
