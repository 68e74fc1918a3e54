"""Recall, NDCG and precision over the whole catalogue, as the paper defines them.

Each user with an item to find ranks every item that they have not seen. Users weigh equally.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.contract import Backend, block_rows
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks, matrix_from, parts_of

NAMES = ("recall", "ndcg", "precision")
VALIDATED_USERS = 10_000  # a fixed sample, so that validation stays cheap beside an epoch
LISTED_AT_ONCE = 2**18  # places in the users' lists

Scores = dict[str, float]


class Evaluator:
    """Scores rankings by how well they find `wanted`, a CSR matrix of users by items."""

    def __init__(
        self,
        seen: Any,
        wanted: Any,
        backend: Backend,
        topks: Sequence[int] = (20,),
        most_users: int | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._wanted, self._backend, self._topks = wanted, backend, topks
        self._hidden, self._ranks = seen, ranks
        users = np.flatnonzero(np.diff(wanted.indptr)).astype(np.int32)
        if most_users is not None and len(users) > most_users:
            users = np.sort(np.random.RandomState(0).permutation(users)[:most_users])
        self._users = users

    @classmethod
    def of_test(
        cls, data: Dataset, backend: Backend, topks: Sequence[int], ranks: Ranks = ALONE
    ) -> Evaluator:
        seen = data.train if data.validation is None else data.train + data.validation
        return cls(seen, data.test, backend, topks, ranks=ranks)

    @classmethod
    def of_validation(cls, data: Dataset, backend: Backend, ranks: Ranks = ALONE) -> Evaluator:
        """It never looks at the test pairs, not even to hide them."""
        return cls(data.train, data.validation, backend, most_users=VALIDATED_USERS, ranks=ranks)

    def vectors(self, users: Tensor, items: Tensor) -> Scores:
        """Score a ranking by dot products. Each rank takes a share of the users."""
        if self._ranks.size == 1 or len(self._users) == 0:
            users, items = users.to(self._backend.device), items.to(self._backend.device)
            return self._score(partial(self._backend.top_products, users, items))
        who = self._users
        facts = {
            **parts_of("seen", self._hidden[who]),
            **parts_of("wanted", self._wanted[who]),
            "users": users.cpu().numpy()[who],
            "items": items.cpu().numpy(),
            "topks": list(self._topks),
        }
        return self.take_part(facts, self._backend, self._ranks)

    @classmethod
    def take_part(cls, facts: Mapping[str, Any], backend: Backend, ranks: Ranks) -> Scores:
        """One rank's work in `vectors`. Every user in `facts` has an item to find."""
        everyone, topks = len(facts["users"]), facts["topks"]
        mine, names = ranks.share(everyone), _names(topks)
        with ranks.together("score", **facts):
            seen, wanted = (matrix_from(name, facts)[mine] for name in ("seen", "wanted"))
            users, items = torch.from_numpy(facts["users"][mine]), torch.from_numpy(facts["items"])
            means = cls(seen, wanted, backend, topks).vectors(users, items)
            sums = np.array([means.get(name, 0.0) for name in names]) * len(users)
            return dict(zip(names, (ranks.add(torch.from_numpy(sums)) / everyone).tolist()))

    def same_for_all(self, scores: Tensor) -> Scores:
        """Score offering everyone one ranking."""
        row, top_k = scores.to(self._backend.device, torch.float32), self._backend.top_k
        return self._score(lambda seen, who, k: top_k(row.expand(len(who), -1), seen, who, k))

    def product(self, left: Any, right: Any) -> Scores:
        """Score a ranking by the product of two scipy CSR matrices of float32."""
        rows = block_rows(self._seen.cols, torch.device("cpu"))
        block = np.empty((min(rows, len(self._users)), self._seen.cols), np.float32)

        def rank(seen: Csr, who: Tensor, k: int) -> Tensor:
            dense = (left[who.cpu().numpy()] @ right).toarray(out=block[: len(who)])
            return self._backend.top_k(torch.from_numpy(dense).to(who.device), seen, who, k)

        return self._score(rank, rows)

    def _score(self, rank: Callable[[Csr, Tensor, int], Tensor], most: int = 2**14) -> Scores:
        """`rank` gives the k best unseen items of at most so many users."""
        if len(self._users) == 0:
            return {}
        longest = min(max(self._topks), self._seen.cols)
        size = min(most, max(1, LISTED_AT_ONCE // longest))
        totals = np.zeros((len(self._topks), len(NAMES)))
        for start in range(0, len(self._users), size):
            users = self._users[start : start + size]
            best = rank(self._seen, torch.from_numpy(users).to(self._backend.device), longest)
            totals += _sums(best.cpu().numpy(), self._wanted[users], self._topks)
        return dict(zip(_names(self._topks), (totals.ravel() / len(self._users)).tolist()))

    @cached_property
    def _seen(self) -> Csr:
        return Csr(self._hidden, self._backend.device)


def selection_key(scores: Scores) -> tuple[float, float]:
    """What a choice on validation goes by. In a small catalogue, recall alone is always 1."""
    return scores["recall@20"], scores["ndcg@20"]


def _names(topks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for k in topks for name in NAMES]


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
