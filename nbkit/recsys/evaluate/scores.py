"""A matrix of scores, kept as its factors so that whoever ranks it need never store it whole."""

from __future__ import annotations

from typing import NamedTuple, Union

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

Floats = NDArray[np.float32]
Rows = NDArray[np.int32]  # numbers of users or items; -1 pads a ranking that is short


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
        scores: Floats = (self.right[columns] * self.left[:, None]).sum(2)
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
    if columns.size == 0:
        return np.zeros(columns.shape, np.float32)
    return np.asarray(matrix[np.arange(len(columns))[:, None], columns].toarray())
