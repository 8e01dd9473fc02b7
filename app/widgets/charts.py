"""The loss curves of an adaptation."""

from collections.abc import Sequence

import plotly.graph_objects as go

from core.evaluation.trace import Snapshot

_SUPPORT, _HELD_OUT, _BASELINE = "#f08c00", "#4c6ef5", "#98a2b3"


def support_curve(snapshots: Sequence[Snapshot], steps: int) -> go.Figure:
    return _curve(
        [s.support_loss for s in snapshots], steps, "Support set: what it learns", _SUPPORT
    )


def held_out_curve(snapshots: Sequence[Snapshot], steps: int, plain: Snapshot | None) -> go.Figure:
    losses = [s.held_out_loss for s in snapshots]
    figure = _curve(losses, steps, "Held-out replies: what carries over", _HELD_OUT)
    if plain:
        figure.add_scatter(
            x=[0, max(steps, 1)],
            y=[plain.held_out_loss] * 2,
            mode="lines+text",
            text=["", "plain Transformer"],
            textposition="top left",
            cliponaxis=False,
            line={"color": _BASELINE, "dash": "dash"},
            hovertemplate="plain Transformer: %{y:.3f}<extra></extra>",
        )
    return figure


def _curve(losses: list[float], steps: int, title: str, color: str) -> go.Figure:
    line = go.Scatter(
        y=losses,
        mode="lines+markers",
        line={"color": color},
        hovertemplate="step %{x}: %{y:.3f}<extra></extra>",
    )
    return go.Figure(line).update_layout(
        title={"text": title, "font": {"size": 14}},
        height=210,
        margin={"l": 0, "r": 10, "t": 36, "b": 0},
        showlegend=False,
        dragmode=False,
        xaxis={"title": "gradient step", "range": [-0.3, steps + 0.3], "dtick": 1 + steps // 12},
        yaxis={"title": "loss, nats per token"},
    )
