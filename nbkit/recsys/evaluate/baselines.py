"""Item-kNN, which LightGCN has to beat. It learns from train alone.

Each of a user's items votes for its nearest neighbours, by the cosine of their sets of users,
times a power of the neighbour's popularity. The best number of neighbours and the best power
differ widely between data sets, so both are tuned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, identity

from nbkit.backends.families.training import Training
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.splits import hold_out
from nbkit.recsys.evaluate.device_top_k import host_backend
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import selection_key
from nbkit.recsys.evaluate.scorers import ItemKnn, Popularity, scaled
from nbkit.recsys.evaluate.scores import Rows

NEIGHBOURS = (5, 10, 20, 50, 100, 200)
POWERS = (0.0, 0.25, 0.5)
TUNED_ON_USERS = 2000
MOST_WORK = 10**10  # the sum of the users' squared degrees; Gowalla's is under 10**8

Value = TypeVar("Value")


class KnnSettings(NamedTuple):
    neighbours: int
    popularity_power: float


def knn_is_affordable(train: csr_matrix) -> bool:
    return bool(np.square(np.diff(train.indptr), dtype=np.float64).sum() <= MOST_WORK)


def tuned_knn(data: Dataset, backend: Training) -> tuple[KnnSettings, ItemKnn]:
    """With no validation part, it is tuned on a tenth of train."""
    kept, held, backend = data.train, data.validation, host_backend(backend)
    if held is None:
        kept, held = hold_out(data.train, 0.1, seed=0)
    count, power = NEIGHBOURS[-1], POWERS[0]
    if held.nnz:
        tuner = Evaluator(kept, held, backend, most_users=TUNED_ON_USERS)
        near = cosines(kept, NEIGHBOURS[-1], backend, np.unique(kept[tuner.users].indices))

        @cache
        def key_of(count: int, power: float) -> tuple[float, float]:
            return selection_key(tuner.evaluate(_knn(kept, near, count, power)).metrics)

        count = _peak(NEIGHBOURS, lambda tried: key_of(tried, power))
        power = _peak(POWERS, lambda tried: key_of(count, tried))
    settings = KnnSettings(count, power)
    return settings, fitted_knn(data.train, settings, backend)


def fitted_knn(train: csr_matrix, settings: KnnSettings, backend: Training) -> ItemKnn:
    return _knn(train, cosines(train, settings.neighbours, backend), *settings)


def _peak(values: Sequence[Value], key_of: Callable[[Value], tuple[float, float]]) -> Value:
    best = values[0]
    for value in values[1:]:
        if key_of(value) > key_of(best):
            best = value
        elif key_of(value)[0] < 0.9 * key_of(best)[0]:  # well past it
            break
    return best


def cosines(
    train: csr_matrix, count: int, backend: Training, items: Rows | None = None
) -> csr_matrix:
    """Row i holds the cosines of item i's nearest items, best first."""
    scale = np.maximum(Popularity.of(train).counts, 1).astype(np.float64) ** -0.5
    return nearest(train, scale, count, backend, items)


def nearest(
    pairs: csr_matrix,
    scale: NDArray[np.float64],
    count: int,
    backend: Training,
    items: Rows | None = None,
) -> csr_matrix:
    """The largest entries of each row of scale * pairs.T @ pairs * scale, but for the diagonal.

    They stand best first, and ties go to the lower column. With `items`, the other rows are empty.
    The users with the longest histories are left out as far as `MOST_WORK` demands.
    """
    if not knn_is_affordable(pairs):
        degrees = np.diff(pairs.indptr)
        order = np.argsort(degrees, kind="stable")
        pairs = pairs[order[np.square(degrees[order], dtype=np.float64).cumsum() <= MOST_WORK]]
    itself = identity(pairs.shape[1], np.float32, "csr")
    rows = np.arange(len(scale), dtype=np.int32) if items is None else items.astype(np.int32)
    factors = Csr(pairs.T), Csr(pairs), Csr(itself), torch.from_numpy(rows)
    found = host_backend(backend).top_sparse_products(
        *factors, min(count, len(scale)), torch.from_numpy(scale), positive_only=True
    )
    columns, sums = (tensor.numpy() for tensor in found)
    lengths = np.zeros(len(scale), np.int64)
    lengths[rows] = (columns >= 0).sum(1)
    columns, sums = columns[columns >= 0], sums[columns >= 0]
    weights = (sums * scale[columns] * np.repeat(scale, lengths)).astype(np.float32)
    return csr_matrix((weights, columns, np.r_[0, lengths.cumsum()]), itself.shape)


def _knn(train: csr_matrix, near: csr_matrix, count: int, power: float) -> ItemKnn:
    """With the first `count` entries of each row of `near`, weighted by popularity."""
    if (lengths := np.diff(near.indptr)).max() > count:
        keep = np.arange(near.nnz) < np.repeat(near.indptr[:-1] + count, lengths)
        starts = np.r_[0, np.minimum(lengths, count).cumsum()]
        near = csr_matrix((near.data[keep], near.indices[keep], starts), near.shape)
    weights = (Popularity.of(train).counts.astype(np.float64) ** power).astype(np.float32)
    return ItemKnn(train, scaled(near, weights))
