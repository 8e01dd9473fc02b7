"""The clickable picture of a speaker's neighbourhood."""

import math
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import combinations
from pathlib import Path

import networkx as nx
import streamlit as st
from pyvis.network import Network

from app import glossary

_NEWCOMER = "#f08c00"
_BY_HOPS = ("#0ca678", "#4c6ef5", "#98a2b3")  # for training speakers
_SIZES = (20, 12, 7)
_CROWDED_SIZE = 9
_RADII = (0, 135, 290)
_LABEL_ROOM = 110  # between two friends; nearer ones have their names along their spokes
_NAMED_NEWCOMERS = 4  # on the outer ring, where the names of more would run into each other
_LEGEND = [
    ("★", "inherit", "picked"),
    ("◆", _NEWCOMER, glossary.glossed("newcomer")),
    ("●", _BY_HOPS[1], glossary.glossed("friend")),
    ("●", _BY_HOPS[2], "friend of a friend"),
]


def show(
    ego: "nx.Graph[str]", name_of: Callable[[str], str], on_pick: Callable[[str], None]
) -> None:
    """Draw a speaker's neighbourhood. `name_of` labels a node, and a click calls `on_pick`."""
    keys = "".join(
        f'<span><b style="color:{c}">{mark}</b> {name}</span>' for mark, c, name in _LEGEND
    )
    component = st.components.v2.component(
        "graph",
        html='<div class="fs-graph" role="img" aria-label="Social graph"></div>'
        f'<div class="fs-legend">{keys}</div>',
        js=_script(),
        isolate_styles=False,
    )

    def picked() -> None:
        if handle := st.session_state["graph"].get("picked"):
            on_pick(handle)

    drawing = _drawing(ego, name_of)
    data = {"nodes": drawing.nodes, "edges": drawing.edges, "reach": _RADII[-1] + _SIZES[0]}
    component(data=data, key="graph", on_picked_change=picked)


@cache
def _script() -> str:
    # pyvis's own page would fetch Bootstrap from a CDN, so only its copy of vis-network is used.
    library = (files("pyvis") / "lib/vis-9.1.2/vis-network.min.js").read_text("utf-8")
    return library + "\n" + Path(__file__).with_name("graph.js").read_text("utf-8")


def _drawing(ego: "nx.Graph[str]", name_of: Callable[[str], str]) -> Network:
    drawing = Network()
    number = {node: n for n, node in enumerate(ego)}  # pyvis would turn the id "007" into 7
    places = _layout(ego)
    friends = [place for node, place in places.items() if ego.nodes[node]["hops"] == 1]
    crowded = any(math.dist(a, b) < _LABEL_ROOM for a, b in combinations(friends, 2))
    far_newcomers = sum(f["hops"] == 2 and f["role"] != "training" for f in ego.nodes.values())
    few_newcomers = far_newcomers <= _NAMED_NEWCOMERS
    for node, (x, y) in places.items():
        hops, handle = ego.nodes[node]["hops"], ego.nodes[node]["handle"]
        new = ego.nodes[node]["role"] != "training"
        name, along_spoke = name_of(node), crowded and hops == 1
        drawing.add_node(
            number[node],
            label=name if not along_spoke and (hops < 2 or (new and few_newcomers)) else " ",
            spoke=name if along_spoke else "",
            title=f"{name_of(node)}: {'newcomer' if new else 'training speaker'}",
            handle=handle,
            shape="star" if hops == 0 else "diamond" if new else "dot",
            color=_NEWCOMER if new else _BY_HOPS[hops],
            size=(_CROWDED_SIZE if along_spoke else _SIZES[hops]) + (3 if new else 0),
            font={"size": 15 if hops else 18},
            x=x,
            y=y,
        )
    for a, b in ego.edges:
        near = min(ego.nodes[end]["hops"] for end in (a, b)) == 0
        tree = ego.nodes[a]["via"] == b or ego.nodes[b]["via"] == a
        color = {"color": _BY_HOPS[1 if near else 2], "opacity": 0.7 if tree else 0.13}
        drawing.add_edge(number[a], number[b], color=color, width=2 if near else 1)
    return drawing


def _layout(ego: "nx.Graph[str]") -> dict[str, tuple[float, float]]:
    """Place speakers on rings by their distance, with a friend's friends in one sector."""
    reached: dict[str, list[str]] = {n: [] for n in ego if ego.nodes[n]["hops"] == 1}
    for node, facts in ego.nodes(data=True):
        if facts["hops"] == 2:
            reached[facts["via"]].append(node)
    turns = dict.fromkeys(ego, 0.0)
    total, used = sum(len(beyond) + 3 for beyond in reached.values()), 0.0
    for friend, beyond in reached.items():
        width = (len(beyond) + 3) / total
        turns[friend] = used + width / 2
        for k, other in enumerate(beyond):
            turns[other] = used + width * (k + 2) / (len(beyond) + 3)
        used += width
    places = {}
    for node, turn in turns.items():
        radius = _RADII[ego.nodes[node]["hops"]]
        places[node] = radius * math.sin(math.tau * turn), -radius * math.cos(math.tau * turn)
    return places
