"""The task aggregator (TA): speaker vectors v, the aggregator f^AG, and the paper's Eq. 1.

f^AG combines a speaker's own vector v_s with their friends' into the task embedding h_s.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.data.graph import Neighbourhood
from core.data.split import Ints
from core.kernels.packing import spans_of
from core.models.weights import Weights
from core.settings import Config

PROJECTION_START = 0.05  # times the identity: the initial projection, so h_s has little effect


@dataclass(frozen=True)
class Neighbours:
    """The vectors that f^AG reads, for S speakers who have F friends between them."""

    vectors: Tensor  # [F, width]
    second_hop: Tensor  # [F, width]: the mean vector of each friend's own friends
    mean: Tensor  # [S, F]: multiplying by it averages over each speaker's friends
    counts: Ints  # [S]: how many friends each speaker has


def _linear(
    weights: Weights | None, matrix: Tensor, x: Tensor, counts: Ints | None = None
) -> Tensor:
    """Multiply rows by a matrix, or by each speaker's adapted copy of it, if `weights` has one.

    `counts` has the number of rows of each speaker. By default each has one row.
    """
    if weights is None or matrix not in weights.values:
        return F.linear(x, matrix)
    spans = spans_of([1] * len(x) if counts is None else counts.tolist())
    return weights.linear(matrix, x.to(weights.values[matrix].dtype), spans).to(x.dtype)


class _Layer(nn.Module):
    """A graph convolution: a linear map of the node plus another of its neighbours' mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.eye(width))
        self.neighbours = nn.Parameter(torch.eye(width))

    def forward(
        self, weights: Weights | None, own: Tensor, neighbours: Tensor, counts: Ints | None = None
    ) -> Tensor:
        from_node = _linear(weights, self.own, own, counts)
        return from_node + _linear(weights, self.neighbours, neighbours, counts)


class SpeakerTable(nn.Module):
    """A vector v_s for each training speaker, and the base of the aggregators. Here h_s is v_s."""

    first_gain = 1  # before training, a newcomer's h_s is about this many times a friend's vector

    def __init__(self, speakers: int, config: Config, rng: torch.Generator) -> None:
        super().__init__()
        # Only read through sparse lookups: a step costs the same however many speakers there are.
        self.vectors = nn.Parameter(torch.randn(speakers, config.width, generator=rng) * 0.02)
        self.build(config)
        self.projection = nn.ParameterDict({"matrix": torch.eye(config.width) * PROJECTION_START})

    def build(self, config: Config) -> None:
        """Add the layers that aggregate over friends. A plain table has none."""

    def matrices(self) -> list[Tensor]:
        """All weights but the speaker vectors. The projection is the last."""
        apart = {self.vectors, *self.projection.values()}
        return [*(w for w in self.parameters() if w not in apart), *self.projection.values()]

    def project(self, h: Tensor, weights: Weights | None = None) -> Tensor:
        """Map h_s linearly to the network's input, so Eq. 1 can train h_s without disturbing it."""
        return _linear(weights, self.projection["matrix"], h)

    def lookup(self, speakers: Ints) -> Tensor:
        """These training speakers' vectors, on the model's device."""
        rows = F.embedding(torch.tensor(speakers), self.vectors, sparse=True)
        return rows.to(self.projection["matrix"].device)

    def gather(self, neighbourhoods: Sequence[Neighbourhood]) -> Neighbours:
        """Look up the vectors of each speaker's friends, and average those of their friends."""
        friends = self.lookup(np.concatenate([n.friends for n in neighbourhoods]))
        bags = [bag for n in neighbourhoods for bag in n.second]
        members = torch.tensor(np.concatenate([np.zeros(0, np.int64), *bags]))
        ends = torch.tensor(np.cumsum([0, *map(len, bags)]))
        second = F.embedding_bag(members, self.vectors, ends, sparse=True, include_last_offset=True)
        counts = torch.tensor([len(n.friends) for n in neighbourhoods])
        mean = torch.eye(len(counts)).to(self.vectors.dtype) / counts.clamp(min=1)
        mean = mean.repeat_interleave(counts, dim=1).to(friends.device)
        return Neighbours(friends, second.to(friends.device), mean, counts.numpy())

    def newcomer_start(self, friends: Neighbours) -> Tensor:
        """The initial v_s of newcomers: their friends' mean here, and zero in the aggregators."""
        return friends.mean @ friends.vectors

    def forward(self, own: Tensor, friends: Neighbours, weights: Weights | None = None) -> Tensor:
        """Each speaker's h_s, [S, width], from their own vector v_s and their friends'."""
        return own

    def negative_sampling_loss(self, h: Tensor, friends: Neighbours, negatives: Ints) -> Tensor:
        """Eq. 1, summed over speakers: h_s should be near friends' vectors, and far from others.

        Each of the paper's sums is a mean here, or speakers with many friends would swamp it.
        """
        near = (friends.mean * F.logsigmoid(h @ friends.vectors.T)).sum()
        far = F.logsigmoid(-torch.einsum("skd,sd->sk", self.lookup(negatives), h)).mean(1).sum()
        return -(near + far)


class MeanAggregator(SpeakerTable):
    """The paper's ablation without a GCN: h_s is the plain mean of v_s and the friends' vectors."""

    def newcomer_start(self, friends: Neighbours) -> Tensor:
        return friends.vectors.new_zeros(len(friends.counts), friends.vectors.shape[1])

    def forward(self, own: Tensor, friends: Neighbours, weights: Weights | None = None) -> Tensor:
        counts = own.new_tensor(friends.counts)[:, None]
        return (own + counts * (friends.mean @ friends.vectors)) / (counts + 1)


class Aggregator(MeanAggregator):
    """The paper's f^AG: two graph convolutions over a sampled two-hop neighbourhood."""

    first_gain = 3  # the friends' mean comes in through each layer, and their friends' once

    def build(self, config: Config) -> None:
        self.first, self.second = _Layer(config.width), _Layer(config.width)

    def forward(self, own: Tensor, friends: Neighbours, weights: Weights | None = None) -> Tensor:
        """h_s = f^AG(v_s, G), for the graph G. Without friends, the neighbours' mean is 0."""
        first = self.first(weights, own, friends.mean @ friends.vectors).tanh()
        of_friends = self.first(weights, friends.vectors, friends.second_hop, friends.counts).tanh()
        return self.second(weights, first, friends.mean @ of_friends)
