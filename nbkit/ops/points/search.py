"""The points near each query. A point or query with a NaN is near nothing."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.ops.points import blocks, trees
from nbkit.ops.points.clouds import Ptr, paired


def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    ptr: Ptr = None,
    query_ptr: Ptr = None,
    *,
    cosine: bool = False,
) -> Tensor:
    """(2, pairs): each query's row over those of the `k` nearest points in its cloud.

    The queries are in order, and each one's points run from the nearest. A cloud of fewer than `k`
    points gives them all. Which of two equally distant points comes first is not specified.
    """
    if k < 0:
        raise bad_argument(f"k is {k}.", "Ask for zero or more neighbors.")
    if cosine:
        points, queries = _unit_rows(points), _unit_rows(queries)
    x, y = paired(points, queries, ptr, query_ptr)
    search = trees.knn if trees.are_better(x, y) else blocks.knn
    return _joined(search(x, y, k) if k else [], points.device)


def radius(
    points: Tensor,
    queries: Tensor,
    r: float,
    ptr: Ptr = None,
    query_ptr: Ptr = None,
    *,
    max_neighbors: int,
    skip_same_row: bool = False,
) -> Tensor:
    """(2, pairs): each query's row over those of the points in its cloud that are closer than `r`.

    The pairs are sorted, and a query keeps its first `max_neighbors`.
    """
    if not r >= 0 or max_neighbors < 0:
        summary = f"r is {r} and max_num_neighbors is {max_neighbors}."
        raise bad_argument(summary, "Neither can be negative.")
    x, y = paired(points, queries, ptr, query_ptr)
    search = trees.radius if trees.are_better(x, y) else blocks.radius

    def thinned(pairs: Tensor) -> Tensor:
        if skip_same_row:
            pairs = _columns(pairs, pairs[0] != pairs[1])
        if pairs.shape[1] <= max_neighbors:
            return pairs
        is_early = pairs[0, max_neighbors:] != pairs[0, :-max_neighbors]
        return _columns(pairs, torch.cat([is_early.new_ones(max_neighbors), is_early]))

    return _joined(map(thinned, search(x, y, r)) if max_neighbors else [], points.device)


def nearest(points: Tensor, queries: Tensor, ptr: Ptr = None, query_ptr: Ptr = None) -> Tensor:
    """For each query, the row of the nearest point in its cloud; the first, if several are."""
    x, y = paired(points, queries, ptr, query_ptr)
    if y.sizes[x.sizes > 0].sum() < len(queries):
        raise bad_argument(
            "Some points have no nearest point, because their cloud is empty on the other side.",
            "Give both sides the same clouds.",
        )
    return torch.cat([points.new_zeros(0, dtype=torch.int64), *blocks.nearest(x, y)])


def _unit_rows(points: Tensor) -> Tensor:
    points = points.detach().to(torch.promote_types(points.dtype, torch.float32))
    return points.div(torch.linalg.vector_norm(points, dim=-1, keepdim=True))


def _columns(pairs: Tensor, wanted: Tensor) -> Tensor:
    """pairs[:, wanted], several times as fast on a CPU."""
    return pairs.gather(1, wanted.nonzero().T.expand(2, -1))


def _joined(parts: Iterable[Tensor], device: torch.device) -> Tensor:
    return torch.cat([torch.zeros(2, 0, dtype=torch.int64, device=device), *parts], dim=1)
