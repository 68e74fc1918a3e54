"""The points near each query. A point or query with a NaN is near nothing."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.points import Points, blocks
from nbkit.backends.families.points.clouds import Ptr, paired
from nbkit.errors import bad_argument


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
    return backend_for(points.device, Points).knn(x, y, k)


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
    return backend_for(points.device, Points).radius(x, y, r, max_neighbors, skip_same_row)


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
