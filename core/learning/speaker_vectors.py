"""Initial values for the training speakers' vectors, for recipes that don't use random ones."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.corpus import Corpus
from core.data.graph import Graph
from core.data.split import Ints
from core.data.tokens import TrainingTokens
from core.models.pcm import Model
from core.models.weights import Weights
from core.settings import Config

LENGTH = 2.0  # of such a vector: enough for Eq. 1's sigmoids to tell a friend from a stranger
_RETURN, _IN_OUT = 1.0, 0.5  # p and q, as node2vec has them for finding communities
_WALKS, _LENGTH, _WINDOW = 20, 20, 5  # walks from each speaker
_BATCH, _NEGATIVES = 64, 16  # walks in a step, and random speakers set against each


def from_embeddings(corpus: Corpus, config: Config, model: Model) -> Tensor:
    """Speaker vectors from the words they say, by a random projection of the model's embeddings."""
    backbone, rng = model.backbone, torch.Generator().manual_seed(0)
    words = backbone.embed(Weights(model.phi()), torch.arange(backbone.tokenizer.size)).detach()
    tokens = TrainingTokens(corpus, backbone.tokenizer, backbone.max_tokens)
    return from_words(tokens, words @ torch.randn(words.shape[1], config.width, generator=rng))


def from_words(tokens: TrainingTokens, table: Tensor) -> Tensor:
    """Speaker vectors from the TF-IDF-weighted sum of their tokens' rows in `table`.

    They are centred, partly whitened, and scaled to the norm `LENGTH`.
    """
    from sklearn.feature_extraction.text import TfidfTransformer  # would slow every reply down

    shares = TfidfTransformer(sublinear_tf=True).fit_transform(tokens.word_counts())
    vectors = torch.from_numpy(shares @ (table - table.mean(0)).double().numpy())
    # A few directions, such as how much someone wrote, would otherwise drown out the rest.
    left, spread, right = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return LENGTH * F.normalize(left * spread.sqrt() @ right, dim=1).float()


def from_counts(corpus: Corpus, config: Config, model: Model) -> Tensor:
    """Speaker vectors by latent semantic analysis of their counts of a head's common tokens."""
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.utils.extmath import randomized_svd

    reader, width = model.backbone.reader, config.width
    assert reader
    shares = TfidfTransformer(sublinear_tf=True).fit_transform(reader.counts)
    left, _, _ = randomized_svd(shares, width + 1, random_state=0)
    vectors = torch.from_numpy(left[:, 1:].copy()).float()  # the first is what everyone says
    return LENGTH * F.normalize(F.pad(vectors, (0, width - vectors.shape[1])), dim=1)


def from_graph(corpus: Corpus, config: Config, model: Model) -> Tensor:
    """node2vec (Grover and Leskovec 2016): skip-gram on biased walks over the training graph."""
    graph, width = corpus.graph, config.width
    rng, speakers = np.random.default_rng(config.seed), len(graph.degree)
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
    return LENGTH * F.normalize(vectors - vectors.mean(0), dim=1).detach()


def walks(graph: Graph, starts: Ints, rng: np.random.Generator) -> Ints:
    """One node2vec walk from each of `starts`. Rejection sampling applies the biases p and q."""
    speakers = len(graph.degree)
    inside = graph.edges[(graph.edges < speakers).all(axis=1)]
    edges = np.concatenate([inside @ [speakers, 1], inside @ [1, speakers]])
    weights = np.array([1 / _RETURN, 1, 1 / _IN_OUT])  # by the distance from the previous node
    path = [starts, graph.random_friends(starts, rng)]
    while len(path) < _LENGTH:
        before, here = path[-2:]
        step, waiting = here.copy(), np.arange(len(here))
        while len(waiting):
            tried = step[waiting] = graph.random_friends(here[waiting], rng)
            beside = np.isin(before[waiting] * speakers + tried, edges)
            distance = np.where(tried == before[waiting], 0, 2 - beside)
            waiting = waiting[rng.random(len(waiting)) * weights.max() > weights[distance]]
        path.append(step)
    return np.stack(path, axis=1)
