"""node2vec (Grover and Leskovec 2016): skip-gram on biased walks over the training graph."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.graph import Graph
from core.data.split import Ints

_RETURN, _IN_OUT = 1.0, 0.5  # p and q, as that paper has them for finding communities
_WALKS, _LENGTH, _WINDOW = 20, 20, 5  # walks from each speaker
_BATCH, _NEGATIVES = 64, 16


def node2vec(graph: Graph, width: int, seed: int) -> Tensor:
    """A vector for each training speaker."""
    rng, speakers = np.random.default_rng(seed), len(graph.degree)
    paths = walks(graph, rng.permutation(np.tile(np.arange(speakers), _WALKS)), rng)
    vectors = torch.tensor(rng.normal(0, 0.1 / width**0.5, (speakers, width))).float()
    contexts = torch.zeros_like(vectors)
    optimizer = torch.optim.SparseAdam([vectors.requires_grad_(), contexts.requires_grad_()], 0.01)
    apart = (torch.arange(_LENGTH) - torch.arange(_LENGTH)[:, None]).abs()
    near = (apart > 0) & (apart <= _WINDOW)
    for batch in torch.tensor(paths).split(min(_BATCH, max(1, speakers // 8))):
        others = torch.tensor(rng.integers(speakers, size=(len(batch), _NEGATIVES)))
        seen = F.embedding(torch.cat([batch, others], 1), contexts, sparse=True)
        scores = F.embedding(batch, vectors, sparse=True) @ seen.mT
        positive, negative = scores.split([_LENGTH, _NEGATIVES], 2)
        loss = -F.logsigmoid(positive[:, near]).mean() - 5 * F.logsigmoid(-negative).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return vectors.detach()


def walks(graph: Graph, starts: Ints, rng: np.random.Generator) -> Ints:
    """A walk from each start. A step is drawn evenly, and redrawn by the odds that p and q give."""
    speakers = len(graph.degree)
    inside = graph.edges[(graph.edges < speakers).all(axis=1)]
    edges = np.concatenate([inside @ [speakers, 1], inside @ [1, speakers]])
    odds = np.array([1 / _RETURN, 1, 1 / _IN_OUT])  # by the distance from the previous node
    path = [starts, graph.random_friends(starts, rng)]
    while len(path) < _LENGTH:
        before, here = path[-2:]
        step, waiting = here.copy(), np.arange(len(here))
        while len(waiting):
            tried = step[waiting] = graph.random_friends(here[waiting], rng)
            beside = np.isin(before[waiting] * speakers + tried, edges)
            distance = np.where(tried == before[waiting], 0, 2 - beside)
            waiting = waiting[rng.random(len(waiting)) * odds.max() > odds[distance]]
        path.append(step)
    return np.stack(path, axis=1)
