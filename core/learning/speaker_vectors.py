"""Starts the training speakers' vectors from their words, or from the graph.

A short run meets each speaker only a few times, which is too few to learn v from a random start.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from core.data.graph import Graph
from core.data.tokens import TrainingTokens
from core.learning.config import Config
from core.learning.node2vec import node2vec

LENGTH = 2.0  # enough for Eq. 1's sigmoids to tell a friend from a stranger


def from_words(tokens: TrainingTokens, table: Tensor) -> Tensor:
    """For each speaker, the TF-IDF mean of their words' rows in `table`, less everyone's mean."""
    from sklearn.feature_extraction.text import TfidfTransformer  # would slow every reply down

    shares = TfidfTransformer(sublinear_tf=True).fit_transform(tokens.word_counts())
    vectors = torch.from_numpy(shares @ (table - table.mean(0)).double().numpy())
    # A few directions, such as how much someone wrote, would otherwise drown out the rest.
    left, spread, right = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return LENGTH * F.normalize(left * spread.sqrt() @ right, dim=1).float()


def from_graph(graph: Graph, config: Config) -> Tensor:
    vectors = node2vec(graph, config.width, config.seed)
    return LENGTH * F.normalize(vectors - vectors.mean(0), dim=1)
