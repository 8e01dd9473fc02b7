"""The social graph: friend lists and neighbourhood samples for models, and subgraphs to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from core.data.handles import stable_hash
from core.data.split import Ints

if TYPE_CHECKING:  # it takes a moment to import, and only pages need it
    import networkx as nx

FAN_OUT = (25, 10)  # friends, and friends of each, in a sample: as in GraphSAGE
_HUB = 200  # friends; beyond that, one search finds the strangers for all friends of a degree


@dataclass(frozen=True)
class Neighbourhood:
    """A two-hop sample of a speaker's friends and their friends, capped in size by `FAN_OUT`."""

    friends: Ints  # [F]
    second: tuple[Ints, ...]  # some friends of each friend

    def without(self, speaker: int) -> "Neighbourhood":
        """A copy of the neighbourhood, without that speaker as a friend or a friend's friend."""
        kept = np.flatnonzero(self.friends != speaker)
        second = (self.second[n] for n in kept)
        return Neighbourhood(self.friends[kept], tuple(s[s != speaker] for s in second))


class Graph:
    """Each speaker's friends among the training speakers. Speakers are given by their numbers.

    The adjacency lists are in one array, as networkx takes seconds to open a large graph.
    """

    def __init__(self, edges: Ints, speakers: int, training: int) -> None:
        self.edges = edges
        arcs = np.concatenate([edges, edges[:, ::-1]])
        arcs = arcs[arcs[:, 1] < training]
        arcs = arcs[np.lexsort((arcs[:, 1], arcs[:, 0]))]
        self._targets = np.ascontiguousarray(arcs[:, 1])
        self._starts = np.searchsorted(arcs[:, 0], np.arange(speakers + 1))
        self.degree = np.diff(self._starts)[:training]

    def friends(self, speaker: int) -> Ints:
        return self._targets[self._starts[speaker] : self._starts[speaker + 1]]

    def random_friends(self, speakers: Ints, rng: np.random.Generator) -> Ints:
        """A friend of each of these training speakers, or the speaker if they have none."""
        picked, some = speakers.copy(), self.degree[speakers] > 0
        offsets = rng.integers(self.degree[speakers[some]])
        picked[some] = self._targets[self._starts[speakers[some]] + offsets]
        return picked

    def sample(self, speaker: int, count: int, rng: np.random.Generator) -> Neighbourhood:
        """Sample up to `count` friends of a training speaker, and some other friends of each."""
        friends = _some(self.friends(speaker), count, rng)
        # A newcomer is never a friend's friend, so a training speaker must not be either.
        second = (_some(self.friends(friend), FAN_OUT[1] + 1, rng) for friend in friends)
        return Neighbourhood(friends, tuple(s[s != speaker][: FAN_OUT[1]] for s in second))

    def around(self, friends: Sequence[int] | Ints, hidden: Sequence[int] = ()) -> Neighbourhood:
        """Sample a neighbourhood from a newcomer's `friends`, with no `hidden` second-hop speaker.

        The sample is deterministic, and dropping one friend leaves the others' friends alone.
        """
        first = _some(np.unique(np.array(friends, np.int64)), FAN_OUT[0], np.random.default_rng(0))
        visible = {f: self.friends(f)[~np.isin(self.friends(f), hidden)] for f in first}
        second = (_some(visible[f], FAN_OUT[1], np.random.default_rng(f)) for f in first)
        return Neighbourhood(first, tuple(second))

    @cached_property
    def communities(self) -> Ints:
        """Each speaker's community, by Louvain's method. 0 is the largest, and -1 is none."""
        import networkx as nx

        graph: nx.Graph[int] = nx.Graph(self.edges.tolist())
        groups = nx.community.louvain_communities(graph, seed=0) if len(self.edges) else []
        numbers = np.full(len(self._starts) - 1, -1)
        for number, members in enumerate(sorted(groups, key=len, reverse=True)):
            numbers[list(members)] = number
        return numbers

    def strangers(self, friends: Ints, avoid: Ints, rng: np.random.Generator) -> list[int]:
        """For each friend, a training speaker outside `avoid` who has about as many friends."""
        free = ~np.isin(np.arange(len(self.degree)), avoid)
        degrees, counts = self.degree[friends], np.ones_like(friends)
        if len(friends) > _HUB:
            degrees, counts = np.unique(degrees, return_counts=True)
        chosen: list[int] = []
        for degree, count in zip(degrees, counts, strict=True):
            distance = np.abs(self.degree - degree) + rng.random(len(free))
            nearest = np.argpartition(np.where(free, distance, np.inf), count - 1)[:count]
            chosen += nearest[free[nearest]].tolist()
            free[nearest] = False
        return chosen


def _some(items: Ints, count: int, rng: np.random.Generator) -> Ints:
    return items if len(items) <= count else rng.choice(items, count, replace=False)


def ego_network(
    network: "nx.Graph[str]", speaker: str, friends: int = 25, others: int = 45
) -> "nx.Graph[str]":
    """The subgraph to draw: a speaker, up to `friends` friends, and up to `others` two hops away.

    The choice is always the same. Each node has `hops` from the speaker, and `via`, the node
    through which it was reached.
    """
    import networkx as nx

    def ranked(around: str) -> list[str]:
        # Newcomers and training speakers take turns, so that a cap leaves some of each.
        everyone = sorted(network[around], key=stable_hash)
        trained = [s for s in everyone if network.nodes[s]["role"] == "training"]
        new = [s for s in everyone if network.nodes[s]["role"] != "training"]
        return [s for pair in zip_longest(trained, new) for s in pair if s is not None]

    first = ranked(speaker)[:friends]
    place = {speaker: (0, speaker)} | dict.fromkeys(first, (1, speaker))
    limit = len(place) + others
    queues = [[s for s in ranked(f) if s != speaker and s not in network[speaker]] for f in first]
    # Friends take turns too, or one hub would use up the cap.
    for turn in zip_longest(*queues):
        for friend, other in zip(first, turn, strict=True):
            if other is not None and len(place) < limit:
                place.setdefault(other, (2, friend))

    ego: nx.Graph[str] = nx.Graph()
    for node, (hops, via) in place.items():
        ego.add_node(node, **network.nodes[node], hops=hops, via=via)
    ego.add_edges_from((a, b) for a in place for b in place if network.has_edge(a, b))
    return ego
