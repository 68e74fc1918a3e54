"""Item-kNN, which LightGCN has to beat. It learns from train alone.

Each of a user's items votes for its nearest neighbours, by the cosine of their sets of users,
times a power of the neighbour's popularity. The best number of neighbours and the best power
differ widely between data sets, so both are tuned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from scipy.sparse import csr_matrix

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.splits import hold_out
from nbkit.recsys.evaluate.evaluator import Evaluator
from nbkit.recsys.evaluate.metrics import selection_key
from nbkit.recsys.evaluate.scorers import ItemKnn, Popularity
from nbkit.recsys.evaluate.scores import Floats, Rows

NEIGHBOURS = (5, 10, 20, 50, 100, 200)
POWERS = (0.0, 0.25, 0.5)
TUNED_ON_USERS = 2000
PAIRS_AT_ONCE, MOST_THREADS = 2**21, 4  # pairs of items that share a user, in each thread
MOST_WORK = 10**10  # the sum of the users' squared degrees; Gowalla's is under 10**8

Value = TypeVar("Value")


class KnnSettings(NamedTuple):
    neighbours: int
    popularity_power: float


def knn_is_affordable(train: csr_matrix) -> bool:
    return bool(np.square(np.diff(train.indptr), dtype=np.float64).sum() <= MOST_WORK)


def tuned_knn(data: Dataset) -> tuple[KnnSettings, ItemKnn]:
    """With no validation part, it is tuned on a tenth of train."""
    kept, held = data.train, data.validation
    if held is None:
        kept, held = hold_out(data.train, 0.1, seed=0)
    count, power, near = NEIGHBOURS[-1], POWERS[0], nearest(kept, NEIGHBOURS[-1])
    if held.nnz:
        tuner = Evaluator(kept, held, None, most_users=TUNED_ON_USERS)

        @cache
        def key_of(count: int, power: float) -> tuple[float, float]:
            return selection_key(tuner.evaluate(_knn(kept, near, count, power)).metrics)

        count = _peak(NEIGHBOURS, lambda tried: key_of(tried, power))
        power = _peak(POWERS, lambda tried: key_of(count, tried))
    if kept is not data.train:
        near = nearest(data.train, count)
    return KnnSettings(count, power), _knn(data.train, near, count, power)


def _peak(values: Sequence[Value], key_of: Callable[[Value], tuple[float, float]]) -> Value:
    best = values[0]
    for value in values[1:]:
        if key_of(value) > key_of(best):
            best = value
        elif key_of(value)[0] < 0.9 * key_of(best)[0]:  # well past it
            break
    return best


def nearest(train: csr_matrix, count: int) -> csr_matrix:
    """Row i holds the cosines of item i's nearest items, best first. Ties go to the lower."""
    items = train.shape[1]
    owners = train.T.tocsr()
    scale = np.maximum(np.diff(owners.indptr), 1) ** -0.5
    work = np.minimum(owners @ np.diff(train.indptr).astype(np.float64), items).cumsum()
    cuts = np.flatnonzero(np.diff(work // PAIRS_AT_ONCE, prepend=-1)).tolist()

    def rows(begin: int, end: int) -> list[tuple[Rows, Floats]]:
        shared, found = owners[begin:end] @ train, []  # scipy lets other threads run meanwhile
        weights, offsets = shared.data * scale[shared.indices], shared.indptr.tolist()
        for item, low, high in zip(range(begin, end), offsets, offsets[1:]):
            others, weight = shared.indices[low:high], weights[low:high]
            keep = others != item
            if high - low > count + 1:  # the item itself is one of the best
                keep &= weight >= np.partition(weight, -count - 1)[-count - 1]
            others, weight = others[keep], weight[keep]
            order = np.lexsort((others, -weight))[:count]
            found.append((others[order], (weight[order] * scale[item]).astype(np.float32)))
        return found

    with ThreadPoolExecutor(min(torch.get_num_threads(), MOST_THREADS)) as pool:
        blocks = pool.map(rows, cuts, [*cuts[1:], items])
        columns, cosines = zip(*(row for block in blocks for row in block))
    starts = np.cumsum([0, *map(len, columns)])
    return csr_matrix((np.concatenate(cosines), np.concatenate(columns), starts), (items, items))


def _knn(train: csr_matrix, near: csr_matrix, count: int, power: float) -> ItemKnn:
    """With the first `count` entries of each row of `near`, weighted by popularity."""
    lengths = np.diff(near.indptr)
    keep = np.arange(near.nnz) < np.repeat(near.indptr[:-1] + count, lengths)
    starts = np.concatenate([[0], np.minimum(lengths, count).cumsum()])
    weights = (Popularity.of(train).counts.astype(np.float64) ** power).astype(np.float32)
    columns = near.indices[keep]
    votes = near.data[keep] * weights[columns]
    return ItemKnn(train, csr_matrix((votes, columns, starts), near.shape))
