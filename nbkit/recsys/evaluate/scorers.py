"""What the evaluator and `Recommender` need of a model, and the three simplest models.

None of this imports torch, so a saved model is served without it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.errors import bad_argument
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.evaluate.scores import Floats, Products, Rows, Scores, Votes


class Scorer(Protocol):
    @property
    def is_dot_product(self) -> bool:
        """Whether its scores are `Products` with no sparse term, which are ranked unstored."""

    def for_users(self, users: Rows) -> Scores:
        """A row of scores for each of these users."""

    def for_baskets(self, baskets: csr_matrix) -> Scores:
        """A row of scores for each row of ones, which is the history of someone new."""

    def reasons(self, basket: csr_matrix, item: int) -> Floats:
        """What each item of one basket adds to its score for `item`."""


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Scores by the dot product of a user's embedding and an item's."""

    users: Floats
    items: Floats
    contribution_source: Floats | Callable[[], Floats]  # a function defers the work until needed

    is_dot_product = True

    @classmethod
    def of_lightgcn(
        cls, users: Floats, items: Floats, data: Dataset, table: Floats, layer: int
    ) -> Embeddings:
        """`users` and `items` are propagated from `table`, which is layer 0 of both."""
        return cls(users, items, partial(_contributions, data, table, layer))

    @classmethod
    def of_own(cls, data: Dataset, users: object, items: object) -> Embeddings:
        """Copies of a user's own tensors or arrays. A basket is taken to resemble its items."""
        if not isinstance(data, Dataset):
            summary = f"data must be a Dataset, not {type(data).__name__}."
            raise bad_argument(
                summary, "Give the one from `nbkit.load_dataset` that you trained on."
            )
        left, right = _table("user", users, len(data.users)), _table("item", items, len(data.items))
        if left.shape[1] != right.shape[1]:
            summary = f"The users have {left.shape[1]} features and the items {right.shape[1]}."
            raise bad_argument(summary, "A score is a dot product, so give both the same width.")
        return cls(left, right, right)

    @cached_property
    def contributions(self) -> Floats:
        """A user with n items gets contributions[i] / sqrt(n) into their embedding from item i."""
        source = self.contribution_source
        return source() if callable(source) else source

    def for_users(self, users: Rows) -> Products:
        return Products(self.users[users], self.items)

    def for_baskets(self, baskets: csr_matrix) -> Products:
        return Products(by_size(baskets) @ self.contributions, self.items)

    @np.errstate(all="ignore")
    def reasons(self, basket: csr_matrix, item: int) -> Floats:
        shares: Floats = self.contributions[basket.indices] @ self.items[item]
        return np.asarray(shares * by_size(basket).data, np.float32)


@dataclass(frozen=True, eq=False)
class Popularity:
    """Gives everyone the same scores."""

    counts: Floats

    is_dot_product = True

    @classmethod
    def of(cls, train: csr_matrix) -> Popularity:
        """How many users have each item."""
        return cls(np.bincount(train.indices, minlength=train.shape[1]).astype(np.float32))

    @classmethod
    def recent(cls, train: csr_matrix, times: NDArray[np.float64], half_life: float) -> Popularity:
        """A pair counts half when that share of all pairs came after it.

        Going by order alone suits any unit of time, and one wrong date does no harm.
        """
        times = np.nan_to_num(times, nan=-np.inf)
        ages = 1 - np.searchsorted(np.sort(times), times, side="right") / max(len(times), 1)
        counts = np.bincount(train.indices, 0.5 ** (ages / half_life), train.shape[1])
        return cls(counts.astype(np.float32))

    def for_users(self, users: Rows) -> Products:
        return Products(np.ones((len(users), 1), np.float32), self._column)

    def for_baskets(self, baskets: csr_matrix) -> Products:
        return Products(np.ones((baskets.shape[0], 1), np.float32), self._column)

    def reasons(self, basket: csr_matrix, item: int) -> Floats:
        return np.zeros(basket.nnz, np.float32)

    @cached_property
    def _column(self) -> Floats:
        return self.counts.reshape(-1, 1)


@dataclass(frozen=True, eq=False)
class ItemKnn:
    """Each of a user's items votes for its nearest neighbours."""

    train: csr_matrix
    neighbours: csr_matrix  # row i holds item i's votes

    is_dot_product = False

    def for_users(self, users: Rows) -> Votes:
        return self.for_baskets(self.train[users])

    def for_baskets(self, baskets: csr_matrix) -> Votes:
        return Votes(baskets, self.neighbours)

    def reasons(self, basket: csr_matrix, item: int) -> Floats:
        return np.asarray(self.neighbours[basket.indices][:, item].toarray()).ravel()


def by_size(baskets: csr_matrix) -> csr_matrix:
    """Each row over the square root of its length, as LightGCN weighs a user's edges."""
    sizes = np.diff(baskets.indptr)
    weights = np.repeat(np.maximum(sizes, 1).astype(np.float32) ** -0.5, sizes)
    return csr_matrix((weights, baskets.indices, baskets.indptr), baskets.shape)


def scaled(matrix: csr_matrix, by_column: Floats) -> csr_matrix:
    """With its entries in the order that they had."""
    weights = matrix.data * by_column[matrix.indices]
    return csr_matrix((weights, matrix.indices, matrix.indptr), matrix.shape)


def _table(side: str, given: Any, rows: int) -> Floats:
    if hasattr(given, "detach"):  # a tensor, on any device and of any precision
        given = given.detach().cpu().float().numpy()
    remedy = f"Give a tensor or an array with a row for each of data.{side}s, in that order."
    try:
        table = np.array(given, np.float32, order="C")
    except (TypeError, ValueError):
        raise bad_argument(
            f"{side}_embeddings cannot be of type {type(given).__name__}.", remedy
        ) from None
    if table.ndim != 2 or len(table) != rows or table.size == 0:
        summary = f"{side}_embeddings must be [{rows}, features], not {list(table.shape)}."
        raise bad_argument(summary, remedy)
    if not np.isfinite(table).all():
        summary = f"{side}_embeddings holds NaN or infinity."
        raise bad_argument(summary, "If the training diverged, lower its learning rate.")
    return table


def _contributions(data: Dataset, table: Floats, layer: int) -> Floats:
    """Layer k of a user is the weighted sum of layer k - 1 of their items.

    So the mean of a user's layers is their own row / (layer + 1), plus a term for each item that
    no user enters into. With no layers nothing flows, and a user is taken to resemble their items.
    """
    users, items = np.split(table, [len(data.users)])
    if layer == 0:
        return items.copy()
    total = items if layer % 2 else users  # the sides take turns, and the items come last
    if layer > 1:
        graph = data.adjacency()[: len(users), len(users) :]
        for left in reversed(range(layer - 1)):
            total = users + graph @ total if left % 2 else items + graph.T @ total
    by_degree = np.maximum(Popularity.of(data.train).counts, 1) ** -0.5
    return np.asarray(total * (by_degree[:, None] / np.float32(layer + 1)))
