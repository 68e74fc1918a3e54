"""Which pairs are for training, which for validation and which for the test."""

from __future__ import annotations

from typing import Any

import numpy as np


def hold_out(train: Any, share: float, seed: int) -> tuple[Any, Any]:
    """Split a CSR matrix into (kept, held), with about `share` of each user's pairs held."""
    train = train.sorted_indices()
    rng = np.random.RandomState(seed % 2**32)
    degrees = np.diff(train.indptr)
    users = np.repeat(np.arange(len(degrees)), degrees)
    order = np.argsort(users + rng.random_sample(train.nnz))
    counts = np.minimum(np.maximum(np.round(degrees * share), share > 0), degrees - 1)
    held = np.zeros(train.nnz, bool)
    held[order] = np.arange(train.nnz) - train.indptr[users] < counts[users]
    kept, out = train.copy(), train.copy()
    kept.data[held], out.data[~held] = 0, 0
    kept.eliminate_zeros()
    out.eliminate_zeros()
    return kept, out
