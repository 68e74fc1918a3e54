"""`Backend.top_sparse_products` on the host, through scipy."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from nbkit.csr import Csr

PRODUCTS_AT_ONCE = 2**22  # entries


def top_sparse_products(
    left: Csr,
    right: Csr,
    seen: Csr,
    users: Tensor,
    k: int,
    scale: Tensor | None,
    positive_only: bool,
) -> tuple[Tensor, Tensor]:
    rows, factor = (matrix.to_scipy() for matrix in (left, right))
    rows, hidden = rows[users.cpu().numpy()], seen.to_scipy()[users.cpu().numpy()]
    weights = np.ones(seen.cols) if scale is None else scale.cpu().numpy()
    best, values = np.full((len(users), k), -1, np.int32), np.zeros((len(users), k), np.float32)
    work = np.minimum(rows.astype(bool) @ np.diff(factor.indptr).astype(float), seen.cols).cumsum()
    cuts = np.flatnonzero(np.diff(work // PRODUCTS_AT_ONCE, prepend=-1)).tolist()
    for begin, end in zip(cuts, [*cuts[1:], len(users)]):
        block = rows[begin:end] @ factor
        for row, low, high in zip(range(begin, end), block.indptr, block.indptr[1:]):
            columns, sums = block.indices[low:high], block.data[low:high]
            taken = hidden.indices[hidden.indptr[row] : hidden.indptr[row + 1]]
            if not positive_only:  # the other columns score 0, and among so many there are k
                early = np.arange(min(k + len(columns) + len(taken), seen.cols))
                columns = np.r_[columns, np.setdiff1d(early, columns, assume_unique=True)]
                sums = np.pad(sums, (0, len(columns) - len(sums)))
            keys = sums * weights[columns]
            keep = (keys > (0 if positive_only else -np.inf)) & ~np.isin(columns, taken)
            if keep.sum() > k:
                keep &= keys >= np.partition(keys[keep], -k)[-k]
            order = np.flatnonzero(keep)[np.lexsort((columns[keep], -keys[keep]))[:k]]
            best[row, : len(order)], values[row, : len(order)] = columns[order], sums[order]
    return torch.from_numpy(best).to(seen.device), torch.from_numpy(values).to(seen.device)
