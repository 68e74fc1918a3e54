"""What LightGCN has to beat: the most popular items, and item-kNN. Both learn from train alone.

In item-kNN each of a user's items votes for its nearest neighbours, by the cosine of their sets
of users. The best number of neighbours differs widely between data sets, so it is tuned.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.metrics import Judge, merit
from nbkit.recsys.splits import hold_out

NEIGHBOURS = (5, 10, 20, 50, 100, 200)
TUNED_ON_USERS = 4000
PAIRS_AT_ONCE = 2**22  # of items that share a user
MOST_WORK = 10**10  # the sum of the users' squared degrees; Gowalla's is under 10**8


def popularity(train: Any) -> Tensor:
    """How many users have each item."""
    return torch.from_numpy(np.bincount(train.indices, minlength=train.shape[1]))


def knn_is_affordable(train: Any) -> bool:
    return bool(np.square(np.diff(train.indptr), dtype=np.float64).sum() <= MOST_WORK)


def tuned_knn(data: Dataset, judge: Judge, kernels: Kernels) -> dict[str, Any]:
    """{"neighbours", "metrics"}. With no validation part, it is tuned on a tenth of train."""
    kept, held = data.train, data.validation
    if held is None:
        kept, held = hold_out(data.train, 0.1, seed=0)
    count, near = NEIGHBOURS[-1], nearest(kept, NEIGHBOURS[-1])
    if held.nnz:
        tuner, best = Judge(kept, held, kernels, most_users=TUNED_ON_USERS), (-1.0, -1.0)
        for tried in NEIGHBOURS:
            reached = merit(tuner.product(kept, _first(near, tried)))
            if reached > best:
                count, best = tried, reached
            elif reached[0] < 0.9 * best[0]:  # well past the peak, and more cost the most
                break
    near = _first(near, count) if kept is data.train else nearest(data.train, count)
    return {"neighbours": count, "metrics": judge.product(data.train, near)}


def nearest(train: Any, count: int) -> Any:
    """Row i holds the cosines of item i's nearest items, best first. Ties go to the lower."""
    items = train.shape[1]
    owners = train.T.tocsr()
    scale = np.maximum(np.diff(owners.indptr), 1) ** -0.5
    work = np.minimum(owners @ np.diff(train.indptr).astype(np.float64), items).cumsum()
    cuts = np.flatnonzero(np.diff(work // PAIRS_AT_ONCE, prepend=-1)).tolist()
    columns, cosines = [], []
    for begin, end in zip(cuts, [*cuts[1:], items]):
        shared = owners[begin:end] @ train
        weights, offsets = shared.data * scale[shared.indices], shared.indptr.tolist()
        for item, low, high in zip(range(begin, end), offsets, offsets[1:]):
            others, weight = shared.indices[low:high], weights[low:high]
            keep = others != item
            if high - low > count + 1:  # the item itself is one of the best
                keep &= weight >= np.partition(weight, -count - 1)[-count - 1]
            others, weight = others[keep], weight[keep]
            order = np.lexsort((others, -weight))[:count]
            columns.append(others[order])
            cosines.append((weight[order] * scale[item]).astype(np.float32))
    starts = np.cumsum([0, *map(len, columns)])
    return sp.csr_matrix((np.concatenate(cosines), np.concatenate(columns), starts), (items, items))


def _first(matrix: Any, count: int) -> Any:
    """The first `count` entries of each row, in the order in which they are stored."""
    lengths = np.diff(matrix.indptr)
    keep = np.arange(matrix.nnz) < np.repeat(matrix.indptr[:-1] + count, lengths)
    starts = np.concatenate([[0], np.minimum(lengths, count).cumsum()])
    return sp.csr_matrix((matrix.data[keep], matrix.indices[keep], starts), matrix.shape)
