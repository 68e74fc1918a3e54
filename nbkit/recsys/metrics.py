"""Recall, NDCG and precision over the whole catalogue, as the paper defines them.

Each user with a test item ranks every item that they lack in train. Users weigh equally.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from nbkit.csr import Csr
from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset

NAMES = ("recall", "ndcg", "precision")
SCORES_ON_CPU, SCORES_ON_CARD = 2**23, 2**26  # held at once


class Judge:
    def __init__(self, data: Dataset, kernels: Kernels, topks: Sequence[int]) -> None:
        self._data, self._kernels, self._topks = data, kernels, topks
        self._seen = Csr(data.train, kernels.device)
        self._users = np.flatnonzero(np.diff(data.test.indptr)).astype(np.int32)
        at_once = (SCORES_ON_CPU if kernels.device.type == "cpu" else SCORES_ON_CARD) // len(
            data.items
        )
        self._rows = min(max(1, at_once), len(self._users))

    def vectors(self, users: Tensor, items: Tensor) -> dict[str, float]:
        """Score a ranking by dot products."""
        scores = items.new_empty(self._rows, len(items))
        return self._score(lambda who: torch.mm(users[who], items.T, out=scores[: len(who)]))

    def popularity(self) -> dict[str, float]:
        """Score offering everyone the items that most users have."""
        counts = self._seen.columns.bincount(minlength=self._seen.cols).float()
        return self._score(lambda who: counts.expand(len(who), -1))

    def _score(self, scores_of: Callable[[Tensor], Tensor]) -> dict[str, float]:
        longest = min(max(self._topks), self._seen.cols)
        gain = 1 / np.log2(np.arange(longest) + 2)
        totals = np.zeros((len(self._topks), len(NAMES)))
        for start in range(0, len(self._users), self._rows):
            users = self._users[start : start + self._rows]
            who = torch.from_numpy(users).to(self._kernels.device)
            best = self._kernels.top_k(scores_of(who), self._seen, who, longest).cpu().numpy()
            test = self._data.test[users]
            wanted = np.diff(test.indptr)
            rows = np.arange(len(users))[:, None]
            hits = (test[rows, np.maximum(best, 0)].toarray() > 0) & (best >= 0)
            for total, k in zip(totals, self._topks):
                found = hits[:, :k].sum(1)
                ideal = gain.cumsum()[np.minimum(wanted, k) - 1]
                ndcg = (hits[:, :k] * gain[:k]).sum(1) / ideal
                total += (found / wanted).sum(), ndcg.sum(), found.sum() / k
        return {
            f"{name}@{k}": float(value) / len(self._users)
            for k, total in zip(self._topks, totals)
            for name, value in zip(NAMES, total)
        }
