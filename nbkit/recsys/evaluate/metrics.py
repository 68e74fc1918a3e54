"""Recall, NDCG and precision as the LightGCN paper defines them, and a test of a difference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.recsys.evaluate.scores import Rows, entries_at

NAMES = ("recall", "ndcg", "precision")
USUAL_K = 20  # the paper's list length, by which models are chosen and compared

Metrics = dict[str, float]


class Evaluation(NamedTuple):
    metrics: Metrics  # means over the users; empty if nobody has an item to find
    recalls: NDArray[np.float64]  # each user's, at `USUAL_K`

    def margin(self, other: Evaluation) -> float:
        """Half the 95% interval of the difference in mean recall, paired over the users."""
        if len(self.recalls) < 2:
            return 1.0
        return float(1.96 * (self.recalls - other.recalls).std(ddof=1) / len(self.recalls) ** 0.5)


def selection_key(metrics: Metrics) -> tuple[float, float]:
    """What a choice on validation goes by. In a small catalogue, recall alone is always 1."""
    return metrics[f"recall@{USUAL_K}"], metrics[f"ndcg@{USUAL_K}"]


def names_of(topks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for k in topks for name in NAMES]


def hits_of(best: Rows, wanted: csr_matrix) -> NDArray[np.bool_]:
    """Whether each place in the users' lists holds an item that they were to find."""
    return np.asarray((entries_at(wanted, np.maximum(best, 0)) > 0) & (best >= 0))


def sums_of(hits: NDArray[np.bool_], counts: Rows, topks: Sequence[int]) -> NDArray[np.float64]:
    """The metrics in the order of `names_of`, summed over users who had `counts` items to find."""
    gain = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    sums = []
    for k in topks:
        found = hits[:, :k].sum(1)
        ideal = gain.cumsum()[np.minimum(counts, k) - 1]
        ndcg = (hits[:, :k] * gain[:k]).sum(1) / ideal
        sums += [(found / counts).sum(), ndcg.sum(), found.sum() / k]
    return np.array(sums)
