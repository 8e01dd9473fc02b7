"""A linear map from h_s to how much more than usual a speaker says each token.

A pooled model has half learnt its training pairs by heart, so a few hundred more steps on them
teach it little of what h_s means. Least squares on word counts needs no steps at all.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

MOST_SPEAKERS = 4000
_RIDGE = 0.1
_AT_ONCE = 256  # speakers, as a row is as long as the vocabulary


def fit(embeddings: NDArray[np.float32], counts: csr_array) -> Tensor:
    """[width, vocabulary]. Both arguments have a row for each speaker."""
    h = torch.tensor(embeddings)
    sizes = torch.tensor(counts.sum(1), dtype=h.dtype)[:, None]
    usual = torch.tensor(counts.sum(0) + 1, dtype=h.dtype)
    usual /= usual.sum()
    weight = sizes.sqrt()  # a speaker who wrote more shows their habits more surely
    weighted = weight * h
    centred = weighted - weight * weighted.sum(0) / weight.sum()  # leaves out what all share
    moments = h.new_zeros(h.shape[1], len(usual))
    for part in (slice(at, at + _AT_ONCE) for at in range(0, len(h), _AT_ONCE)):
        said = torch.tensor(counts[part].toarray(), dtype=h.dtype)
        moments += centred[part].T @ ((said + 1) / (sizes[part] * usual + 1)).log()
    gram = weighted.T @ h
    ridge = (_RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram))
    solved: Tensor = torch.linalg.solve(gram + ridge, moments)
    return solved
