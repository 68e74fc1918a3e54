"""LightGCN blended with a graph filter, item-kNN and popularity: a weighted sum of signals.

Each signal is a product of embeddings or a sparse vote, so the sum is one `Products`, ranked
exactly and with no items-by-items matrix. docs/internals/blend.md has the formulas.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from nbkit.recsys.evaluate.metrics import Metrics, selection_key
from nbkit.recsys.evaluate.scorers import Embeddings, ItemKnn, Popularity, Scorer, by_size, scaled
from nbkit.recsys.evaluate.scores import Floats, Products, Rows

BLEND, LIGHTGCN, FILTER = "blend", "LightGCN", "graph filter"
KNN, POPULAR, RECENT = "item-kNN", "most popular", "most popular lately"

# Each band of the filter's spectrum, as the eighths of its rank where it begins and ends.
BANDS = {"band 1": (0, 1), "band 2": (1, 4), "band 3": (4, 8)}
FILTER_SIGNALS = (*BANDS, "two hops", "root of two hops")
SIGNALS = ("embeddings", *FILTER_SIGNALS, "votes", "norm of votes", "log users", "log recent users")

Weights = Mapping[str, float]  # by signal; one that is absent weighs 0


@dataclass(frozen=True)
class BlendSettings:
    """All that validation chose."""

    served: str  # the blend, or the single part that did better
    weights: Weights
    filter_weights: Weights  # of the graph filter on its own
    rank: int
    degree_power: float
    neighbours: int  # this and the next are item-kNN's
    popularity_power: float
    half_life: float | None  # of recent popularity, as a share of the pairs; None with no dates
    validation: Mapping[str, Metrics]  # of the blend and of each part


class GraphFilter(NamedTuple):
    """Two approximations of N'N, where N is the interaction matrix normalised by degrees."""

    basis: Floats  # its leading eigenvectors, as columns
    two_hops: csr_matrix  # the largest entries of each of its rows


@dataclass(frozen=True, eq=False)
class Blend:
    """The parts, all fitted on `knn.train`."""

    settings: BlendSettings
    embeddings: Embeddings
    graph_filter: GraphFilter
    knn: ItemKnn
    recent: Popularity | None

    def names(self) -> list[str]:
        return [BLEND, LIGHTGCN, FILTER, KNN, POPULAR, *([RECENT] if self.recent else [])]

    def part(self, name: str) -> Scorer:
        if name in (BLEND, FILTER):
            settings = self.settings
            return Mixture(self, settings.weights if name == BLEND else settings.filter_weights)
        if name in (POPULAR, RECENT):
            return self.recent if self.recent and name == RECENT else self.popularity
        return self.knn if name == KNN else self.embeddings

    @property
    def prefers_recent(self) -> bool:
        """Whether validation found recent popularity the better list for someone new."""
        metrics = self.settings.validation
        return RECENT in metrics and selection_key(metrics[RECENT]) > selection_key(
            metrics[POPULAR]
        )

    @cached_property
    def popularity(self) -> Popularity:
        return Popularity.of(self.knn.train)

    @cached_property
    def by_degree(self) -> Floats:
        """The filter divides a history by this, and multiplies the scores by it."""
        return np.maximum(self.popularity.counts, 1) ** np.float32(self.settings.degree_power)

    @cached_property
    def squared_votes(self) -> csr_matrix:
        votes = self.knn.neighbours
        return csr_matrix((np.square(votes.data), votes.indices, votes.indptr), votes.shape)


class _Votes(NamedTuple):
    """linear * s + root * sqrt(s), with s = (history / scale) @ neighbours * scale."""

    neighbours: csr_matrix
    scale: Floats
    linear: float
    root: float

    def of(self, sums: Floats) -> Floats:
        return np.float32(self.linear) * sums + np.float32(self.root) * np.sqrt(sums)


class Mixture:
    """The `Scorer` that adds up a blend's signals with these weights."""

    def __init__(self, blend: Blend, weights: Weights) -> None:
        self._blend, self._weights = blend, {name: weights.get(name, 0.0) for name in SIGNALS}
        self._votes = list(self._weighted_votes())
        self.is_dot_product = not self._votes

        basis = blend.graph_filter.basis
        gains = np.zeros(basis.shape[1], np.float32)
        for band, (begin, end) in BANDS.items():
            gains[len(gains) * begin // 8 : len(gains) * end // 8] = self._weights[band]
        used = np.flatnonzero(gains)
        self._spectrum = slice(used[0], used[-1] + 1) if len(used) else slice(0)
        self._gains = gains[self._spectrum]
        self._columns = slice(None) if self._weights["embeddings"] else slice(0)

    def for_users(self, users: Rows) -> Products:
        return self._scores(self._blend.embeddings.users[users], self._blend.knn.train[users])

    def for_baskets(self, baskets: csr_matrix) -> Products:
        return self._scores(self._blend.embeddings.for_baskets(baskets).left, baskets)

    def reasons(self, basket: csr_matrix, item: int) -> Floats:
        """A root is divided among the basket's items as the sum under it is."""
        blend, weights = self._blend, by_size(basket).data
        lengths = _lengths(blend.embeddings.for_baskets(basket).left)[0]
        shares = self._weights["embeddings"] * blend.embeddings.reasons(basket, item) / lengths
        basis, has = blend.graph_filter.basis[:, self._spectrum], basket.indices
        through = basis[has] @ (self._gains * basis[item])
        shares += weights / blend.by_degree[has] * through * blend.by_degree[item]
        for votes in self._votes:
            terms = votes.neighbours[has][:, item].toarray().ravel()
            terms *= weights / votes.scale[has] * votes.scale[item]
            if total := terms.sum():
                shares += terms * (votes.of(total) / total)
        return np.asarray(shares, np.float32)

    def _scores(self, embeddings: Floats, histories: csr_matrix) -> Products:
        blend, histories = self._blend, by_size(histories)
        units = embeddings * (np.float32(self._weights["embeddings"]) / _lengths(embeddings))
        spectrum = scaled(histories, np.power(blend.by_degree, -2, dtype=np.float32)) @ self._basis
        ones = np.ones((len(embeddings), 1), np.float32)
        left = [units[:, self._columns], spectrum * self._gains, ones]
        plus = None
        for votes in self._votes:
            sums = scaled(histories, np.reciprocal(votes.scale)) @ votes.neighbours
            sums.data = votes.of(sums.data * votes.scale[sums.indices])
            plus = sums if plus is None else plus + sums
        return Products(np.hstack(left), self._items, plus)

    @cached_property
    def _items(self) -> Floats:
        blend, weights = self._blend, self._weights
        bias = weights["log users"] * np.log1p(blend.popularity.counts)
        if blend.recent:
            bias += weights["log recent users"] * np.log1p(blend.recent.counts)
        return np.hstack([blend.embeddings.items[:, self._columns], self._basis, bias[:, None]])

    @cached_property
    def _basis(self) -> Floats:
        return self._blend.graph_filter.basis[:, self._spectrum] * self._blend.by_degree[:, None]

    def _weighted_votes(self) -> Iterator[_Votes]:
        blend, weights = self._blend, self._weights
        hops, ones = (weights["two hops"], weights["root of two hops"]), blend.by_degree**0
        if any(hops):
            yield _Votes(blend.graph_filter.two_hops, blend.by_degree, *hops)
        if weights["votes"]:
            yield _Votes(blend.knn.neighbours, ones, weights["votes"], 0)
        if weights["norm of votes"]:
            yield _Votes(blend.squared_votes, ones, 0, weights["norm of votes"])


def _lengths(embeddings: Floats) -> Floats:
    return np.asarray(np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12))
