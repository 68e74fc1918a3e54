"""Scores any `Scorer` over the whole catalogue.

Each user with an item to find ranks every item that they have not seen. Users weigh equally.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.device_top_k import DeviceTopK
from nbkit.recsys.evaluate.metrics import USUAL_K, Evaluation, Metrics, hits_of, names_of, sums_of
from nbkit.recsys.evaluate.scorers import Embeddings, Scorer
from nbkit.recsys.evaluate.scores import Rows
from nbkit.recsys.evaluate.top_k import LISTED_AT_ONCE
from nbkit.recsys.process_group import ALONE, Ranks, matrix_from, parts_of

VALIDATED_USERS = 10_000  # a fixed sample, so that validation stays cheap beside an epoch


class Evaluator:
    """How well rankings find the pairs that are `wanted`."""

    def __init__(
        self,
        seen: csr_matrix,
        wanted: csr_matrix,
        backend: Training,
        topks: Sequence[int] = (USUAL_K,),
        most_users: int | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self._seen, self._wanted, self._topks = seen, wanted, topks
        self._backend, self._ranks = backend, ranks
        self.users = users_with(wanted, most_users)

    @classmethod
    def of_test(
        cls,
        data: Dataset,
        backend: Training,
        topks: Sequence[int],
        ranks: Ranks = ALONE,
        most_users: int | None = None,
    ) -> Evaluator:
        seen = data.train if data.validation is None else data.train + data.validation
        return cls(seen, data.test, backend, topks, most_users, ranks)

    @classmethod
    def of_validation(cls, data: Dataset, backend: Training, ranks: Ranks = ALONE) -> Evaluator:
        """It never looks at the test pairs, not even to hide them."""
        return cls(data.train, data.validation, backend, most_users=VALIDATED_USERS, ranks=ranks)

    def evaluate(self, scorer: Scorer, advance: Callable[[], object] = lambda: None) -> Evaluation:
        """`advance` is called once for each user. The ranks share the work on `Embeddings`."""
        if len(self.users) == 0:
            return Evaluation({}, np.zeros(0))
        if self._ranks.size > 1 and isinstance(scorer, Embeddings):
            facts = {
                **parts_of("seen", self._seen[self.users]),
                **parts_of("wanted", self._wanted[self.users]),
                "users": scorer.users[self.users],
                "items": scorer.items,
                "topks": list(self._topks),
            }
            evaluation = self.take_part(facts, self._backend, self._ranks)
            for _ in self.users:
                advance()
            return evaluation

        top_k = DeviceTopK(self._backend)
        items, names = self._seen.shape[1], names_of(self._topks)
        longest = min(max(self._topks), items)
        size = top_k.rows_at_once(items, scorer.is_dot_product)
        size = min(size, max(1, LISTED_AT_ONCE // longest))
        totals, recalls = np.zeros(len(names)), []
        for start in range(0, len(self.users), size):
            users = self.users[start : start + size]
            wanted = self._wanted[users]
            hits = hits_of(top_k(scorer.for_users(users), self._seen[users], longest), wanted)
            totals += sums_of(hits, np.diff(wanted.indptr), self._topks)
            recalls.append(hits[:, :USUAL_K].sum(1) / np.diff(wanted.indptr))
            for _ in users:
                advance()
        means = (totals / len(self.users)).tolist()
        return Evaluation(dict(zip(names, means)), np.concatenate(recalls))

    def embeddings(self, users: Tensor, items: Tensor) -> Metrics:
        """The metrics of ranking by dot products."""
        left, right = users.cpu().numpy(), items.cpu().numpy()
        return self.evaluate(Embeddings(left, right, right)).metrics

    @classmethod
    def take_part(cls, facts: Mapping[str, Any], backend: Training, ranks: Ranks) -> Evaluation:
        """One rank's work in `evaluate`. Every user in `facts` has an item to find."""
        everyone, topks = len(facts["users"]), facts["topks"]
        mine, names = ranks.shard(everyone), names_of(topks)
        with ranks.collective("score", **facts):
            seen, wanted = (matrix_from(name, facts)[mine] for name in ("seen", "wanted"))
            scorer = Embeddings(facts["users"][mine], facts["items"], facts["items"])
            own = cls(seen, wanted, backend, topks).evaluate(scorer)
            whole = np.zeros(len(names) + everyone)
            sums, recalls = np.split(whole, [len(names)])
            sums[:] = [own.metrics.get(name, 0.0) * len(own.recalls) for name in names]
            recalls[mine] = own.recalls
            ranks.all_reduce(torch.from_numpy(whole))
            return Evaluation(dict(zip(names, (sums / everyone).tolist())), recalls)


def users_with(pairs: csr_matrix, most: int | None = None) -> Rows:
    """The users who have a pair, or a fixed sample of `most` of them."""
    users = np.flatnonzero(np.diff(pairs.indptr)).astype(np.int32)
    if most is not None and len(users) > most:
        return np.sort(np.random.RandomState(0).permutation(users)[:most])
    return users
