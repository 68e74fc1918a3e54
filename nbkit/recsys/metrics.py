"""Recall, NDCG and precision over the whole catalogue, as the paper defines them.

Each user with an item to find ranks every item that they have not seen. Users weigh equally.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbkit.csr import Csr
from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.ranking import block_rows

NAMES = ("recall", "ndcg", "precision")
VALIDATED_USERS = 10_000  # a fixed sample of them tells two epochs apart as well as all do

Scores = dict[str, float]


class Judge:
    """Scores rankings by how well they find `wanted`, a CSR matrix of users by items."""

    def __init__(
        self,
        seen: Any,
        wanted: Any,
        kernels: Kernels,
        topks: Sequence[int] = (20,),
        most_users: int | None = None,
    ) -> None:
        self._wanted, self._kernels, self._topks = wanted, kernels, topks
        self._seen = Csr(seen, kernels.device)
        users = np.flatnonzero(np.diff(wanted.indptr)).astype(np.int32)
        if most_users is not None and len(users) > most_users:
            users = np.sort(np.random.RandomState(0).permutation(users)[:most_users])
        self._users = users
        self._rows = min(block_rows(self._seen.cols, kernels.device), max(len(users), 1))

    @classmethod
    def of_test(cls, data: Dataset, kernels: Kernels, topks: Sequence[int]) -> Judge:
        seen = data.train if data.validation is None else data.train + data.validation
        return cls(seen, data.test, kernels, topks)

    @classmethod
    def of_validation(cls, data: Dataset, kernels: Kernels) -> Judge:
        """It never looks at the test pairs, not even to hide them."""
        return cls(data.train, data.validation, kernels, most_users=VALIDATED_USERS)

    def vectors(self, users: Tensor, items: Tensor) -> Scores:
        """Score a ranking by dot products."""
        scores = items.new_empty(self._rows, len(items))
        return self._score(lambda who: torch.mm(users[who], items.T, out=scores[: len(who)]))

    def same_for_all(self, scores: Tensor) -> Scores:
        """Score offering everyone one ranking."""
        scores = scores.to(self._kernels.device, torch.float32)
        return self._score(lambda who: scores.expand(len(who), -1))

    def product(self, left: Any, right: Any) -> Scores:
        """Score a ranking by the product of two scipy CSR matrices of float32."""
        block = np.empty((self._rows, self._seen.cols), np.float32)

        def scores_of(who: Tensor) -> Tensor:
            dense = (left[who.cpu().numpy()] @ right).toarray(out=block[: len(who)])
            return torch.from_numpy(dense).to(self._kernels.device)

        return self._score(scores_of)

    def _score(self, scores_of: Callable[[Tensor], Tensor]) -> Scores:
        if len(self._users) == 0:
            return {}
        longest = min(max(self._topks), self._seen.cols)
        totals = np.zeros((len(self._topks), len(NAMES)))
        # Short lists are counted many blocks at a time, so that numpy's overhead is paid seldom.
        group = self._rows * max(1, 2**17 // (self._rows * longest))
        for start in range(0, len(self._users), group):
            users = self._users[start : start + group]
            blocks = torch.from_numpy(users).to(self._kernels.device).split(self._rows)
            best = [self._kernels.top_k(scores_of(who), self._seen, who, longest) for who in blocks]
            totals += _sums(torch.cat(best).cpu().numpy(), self._wanted[users], self._topks)
        return {
            f"{name}@{k}": float(value) / len(self._users)
            for k, total in zip(self._topks, totals)
            for name, value in zip(NAMES, total)
        }


def merit(scores: Scores) -> tuple[float, float]:
    """What a choice on validation goes by. In a small catalogue, recall alone is always 1."""
    return scores["recall@20"], scores["ndcg@20"]


def _sums(best: Any, wanted: Any, topks: Sequence[int]) -> Any:
    """For each k, each metric summed over the users, whose lists are the rows of `best`."""
    gain = 1 / np.log2(np.arange(best.shape[1]) + 2)
    counts, rows = np.diff(wanted.indptr), np.arange(len(best))[:, None]
    hits = (wanted[rows, np.maximum(best, 0)].toarray() > 0) & (best >= 0)
    sums = []
    for k in topks:
        found = hits[:, :k].sum(1)
        ideal = gain.cumsum()[np.minimum(counts, k) - 1]
        ndcg = (hits[:, :k] * gain[:k]).sum(1) / ideal
        sums.append([(found / counts).sum(), ndcg.sum(), found.sum() / k])
    return np.array(sums)
