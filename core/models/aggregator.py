"""The task aggregator (TA): speaker vectors v, the two-layer aggregator f^AG, and Eq. 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.data.graph import Neighbourhood
from core.data.split import Ints


@dataclass(frozen=True)
class Surroundings:
    """All that f^AG needs of S speakers' F friends. It does not depend on the speakers' own v_s."""

    vectors: Tensor  # [F, width]
    mean: Tensor  # [S, F]: multiplying by it averages over each speaker's friends
    first_layer: Tensor  # [F, width]


class _Layer(nn.Module):
    """A map of the node plus a map of its neighbours' mean. Both start as plain averaging."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.eye(width))
        self.neighbours = nn.Parameter(torch.eye(width))

    def forward(self, own: Tensor, neighbours: Tensor) -> Tensor:
        return F.linear(own, self.own) + F.linear(neighbours, self.neighbours)


class _Projection(nn.Module):
    """From h_s to the encoder's input. Eq. 1 can then shape h_s without upsetting the model."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(width) * 0.05)  # a pooled model has never seen h_s

    def forward(self, h: Tensor) -> Tensor:
        return F.linear(h, self.matrix)


class Aggregator(nn.Module):
    def __init__(self, speakers: int, width: int, rng: torch.Generator) -> None:
        super().__init__()
        # Only read through sparse lookups: a step costs the same however many speakers there are.
        self.vectors = nn.Parameter(torch.randn(speakers, width, generator=rng) * 0.02)
        self.first, self.second = _Layer(width), _Layer(width)
        self.projection = _Projection(width)

    def maps(self) -> list[Tensor]:
        """All weights but the speaker vectors. The projection is the last."""
        return [weight for layer in self.children() for weight in layer.parameters()]

    def lookup(self, speakers: Ints) -> Tensor:
        rows = F.embedding(torch.tensor(speakers), self.vectors, sparse=True)
        return rows.to(self.first.own.device)

    def survey(self, neighbourhoods: Sequence[Neighbourhood]) -> Surroundings:
        friends = self.lookup(np.concatenate([n.friends for n in neighbourhoods]))
        bags = [bag for n in neighbourhoods for bag in n.second]
        members = torch.tensor(np.concatenate([np.zeros(0, np.int64), *bags]))
        ends = torch.tensor(np.cumsum([0, *map(len, bags)]))
        theirs = F.embedding_bag(members, self.vectors, ends, sparse=True, include_last_offset=True)
        counts = torch.tensor([len(n.friends) for n in neighbourhoods])
        mean = torch.eye(len(counts)).to(self.vectors.dtype) / counts.clamp(min=1)
        mean = mean.repeat_interleave(counts, dim=1).to(friends.device)
        return Surroundings(friends, mean, self.first(friends, theirs.to(friends.device)).tanh())

    def forward(self, own: Tensor, around: Surroundings) -> Tensor:
        """h_s = f^AG(v_s, G). Without friends, both means are zero."""
        first = self.first(own, around.mean @ around.vectors).tanh()
        h: Tensor = self.second(first, around.mean @ around.first_layer)
        return h

    def negative_sampling_loss(self, h: Tensor, around: Surroundings, negatives: Ints) -> Tensor:
        """Eq. 1, summed over speakers. Each of its sums is a mean here, or hubs would swamp it."""
        near = (around.mean * F.logsigmoid(h @ around.vectors.T)).sum()
        far = F.logsigmoid(-torch.einsum("skd,sd->sk", self.lookup(negatives), h)).mean(1).sum()
        return -(near + far)
