"""Starts the training speakers' vectors from their words.

A short run meets each speaker only a few times, which is too few to learn v from a random start.
"""

import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor

from core.data.tokens import TrainingTokens

_LENGTH = 2.0  # enough for Eq. 1's sigmoids to tell a friend from a stranger


def from_words(tokens: TrainingTokens, table: Tensor) -> Tensor:
    """For each speaker, the TF-IDF mean of their words' rows in `table`, less everyone's mean."""
    shares = TfidfTransformer(sublinear_tf=True).fit_transform(tokens.word_counts(len(table)))
    vectors = torch.from_numpy(shares @ (table - table.mean(0)).double().numpy())
    # A few directions, such as how much someone wrote, would otherwise drown out the rest.
    left, spread, right = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    return _LENGTH * F.normalize(left * spread.sqrt() @ right, dim=1).float()
