"""Draws a map of speakers' embeddings, with one speaker and their friends marked."""

from collections.abc import Collection, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import plotly.graph_objects as go

from app import selection
from app.widgets import colours
from core.analysis.speakers import Map
from core.data.corpus import Corpus


def figure(
    corpus: Corpus, found: Map, speaker: str, tints: Mapping[str, str], group: Collection[str]
) -> go.Figure:
    """`tints` has the colour of each speaker who is not grey. Points carry speakers' numbers."""

    def points(speakers: Sequence[str], marker: dict[str, Any], **options: Any) -> go.Scatter:
        x, y = found.points[[found.rows[s] for s in speakers]].round(3).T
        return go.Scatter(
            x=x,
            y=y,
            mode="markers",
            marker=marker,
            customdata=list(map(corpus.number, speakers)),
            text=[escape(selection.display_name(corpus, s), quote=False) for s in speakers],
            hoverinfo="text",
            **options,
        )

    by_look: dict[tuple[str, bool], list[str]] = {}
    for other in found.speakers:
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
    friends = [friend for friend in corpus.friends(speaker) if friend in found.rows]
    before, after = found.journey(speaker)
    if after is not None:
        edges = [end for friend in friends for end in (after, found.points[found.rows[friend]])]
        traces.append(_line(edges, colours.FRIEND, "solid"))
    ring = {"symbol": "circle-open", "size": 22, "color": colours.FRIEND, "line_width": 2}
    traces.append(points(friends, ring, name="friends"))
    if before is not None and after is not None:
        traces.append(_line([before, after], colours.OWN, "dot"))
    for place, symbol, name in (
        (before, "star-open", "before aggregation"),
        (after, "star", "the speaker" if before is None else "after"),
    ):
        if place is not None:
            marker = {"symbol": symbol, "size": 15, "color": colours.OWN, "line_width": 2}
            traces.append(
                go.Scatter(
                    x=place[:1],
                    y=place[1:],
                    mode="markers",
                    marker=marker,
                    name=name,
                    hoverinfo="skip",
                )
            )
    return go.Figure(
        traces,
        {
            "height": 430,
            "margin": {"l": 0, "r": 0, "t": 0, "b": 0},
            "xaxis_visible": False,
            "yaxis_visible": False,
            "legend": {"orientation": "h", "y": 0, "itemclick": False, "itemdoubleclick": False},
        },
    )


def _line(path: Sequence[np.ndarray], colour: str, dash: str) -> go.Scatter:
    x, y = np.reshape(path, (-1, 2)).T
    line = {"color": colour, "width": 1.5, "dash": dash}
    return go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", showlegend=False)
