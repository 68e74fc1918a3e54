"""The best items of each row of scores, in numpy alone. `device_top_k.py` is the compiled twin."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.recsys.evaluate.scores import Floats, Rows, Scores

SCORES_AT_ONCE = 2**23
LISTED_AT_ONCE = 2**18  # places in the users' lists
LEAST_ROWS = 16  # with fewer, a product is bound by reading the items' embeddings


class TopK:
    """Ranks the items that are `allowed`; by default, all."""

    def __init__(self, allowed: NDArray[np.bool_] | None = None) -> None:
        self.allowed = allowed

    def __call__(self, scores: Scores, hidden: csr_matrix, k: int) -> Rows:
        """For each row, the k best columns that its row of `hidden` lacks.

        Ties go to the lower column. NaN and -inf are never chosen, and -1 pads a short list.
        """
        dense = scores.dense()
        dense[hidden.nonzero()] = -np.inf
        if self.allowed is not None:
            np.copyto(dense, -np.inf, where=~self.allowed)
        return best_columns(dense, k)

    def rows_at_once(self, items: int, is_dot_product: bool) -> int:
        """How many rows one call may be given."""
        return max(LEAST_ROWS, SCORES_AT_ONCE // items)


def best_columns(scores: Floats, k: int) -> Rows:
    """If k groups of columns each reach a score, nothing below it is among the k best.

    One vectorised pass finds that floor, and only what reaches it is sorted.
    """
    rows, items = scores.shape
    floors = np.full(rows, np.finfo(np.float32).min)
    if (groups := 16 * k + 256) < items:
        depth = items // groups
        highest = np.fmax.reduce(scores[:, : depth * groups].reshape(rows, depth, groups), 1)
        floors = np.partition(np.fmax(highest, floors[:, None]), -k)[:, -k]
    best = np.full((rows, k), -1, np.int32)
    for row, floor, into in zip(scores, floors, best):
        columns = np.flatnonzero(row >= floor)
        into[: len(columns)] = columns[np.argsort(-row[columns], kind="stable")[:k]]
    return best
