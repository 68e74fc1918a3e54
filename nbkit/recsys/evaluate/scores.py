"""A matrix of scores, kept as its factors so that whoever ranks it need never store it whole."""

from __future__ import annotations

from typing import NamedTuple, Union

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

Floats = NDArray[np.float32]
Rows = NDArray[np.int32]  # numbers of users or items; -1 pads a ranking that is short

GATHERED_AT_ONCE = 2**17  # floats, which stay in the cache


class Products(NamedTuple):
    """left @ right.T + plus"""

    left: Floats
    right: Floats
    plus: csr_matrix | None = None

    @np.errstate(all="ignore")  # a score that is NaN is never chosen
    def dense(self) -> Floats:
        scores = self.left @ self.right.T
        if self.plus is not None:
            entries = self.plus.tocoo()
            scores[entries.row, entries.col] += entries.data
        return scores

    @np.errstate(all="ignore")
    def at(self, columns: Rows) -> Floats:
        """Row i's scores for the items columns[i]."""
        scores = np.empty(columns.shape, np.float32)
        size = max(1, GATHERED_AT_ONCE // max(columns.shape[1] * self.right.shape[1], 1))
        for start in range(0, len(columns), size):
            rows = slice(start, start + size)
            np.matmul(self.right[columns[rows]], self.left[rows, :, None], scores[rows, :, None])
        return scores if self.plus is None else scores + entries_at(self.plus, columns)


class Votes(NamedTuple):
    """history @ neighbours: each item that a user has votes for its neighbours."""

    history: csr_matrix
    neighbours: csr_matrix

    def dense(self) -> Floats:
        return np.asarray((self.history @ self.neighbours).toarray())

    def at(self, columns: Rows) -> Floats:
        return entries_at(self.history @ self.neighbours, columns)


Scores = Union[Products, Votes]


def entries_at(matrix: csr_matrix, columns: Rows) -> Floats:
    """Row i of `matrix` at columns[i]."""
    rows, items = matrix.shape
    scanned = columns.shape[1] * matrix.nnz  # scipy searches an unsorted row from its start
    if scanned > rows * items and not matrix.has_sorted_indices:
        return np.take_along_axis(matrix.toarray(), columns, 1)
    return np.asarray(matrix[np.arange(rows)[:, None], columns].toarray())
