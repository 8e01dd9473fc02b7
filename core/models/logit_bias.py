"""A map from a speaker's vector to the words that such speakers say. The paper has none."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

_RIDGE = 0.1  # of the regression, as a share of an input's mean square
_AT_ONCE = 256  # speakers in it, as each has a row as long as the vocabulary


def fit_bias_map(
    embeddings: NDArray[np.float32], counts: csr_array, pseudocount: float = 1
) -> Tensor:
    """[width, vocabulary]: from h_s to the log of how much more than usual each token is said.

    It is a ridge regression. Both arguments have a row for each speaker.
    """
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
        moments += (
            centred[part].T @ ((said + pseudocount) / (sizes[part] * usual + pseudocount)).log()
        )
    gram = weighted.T @ h
    ridge = (_RIDGE * gram.diag().mean() + 1e-6) * torch.eye(len(gram))
    solved: Tensor = torch.linalg.solve(gram + ridge, moments)
    return solved
