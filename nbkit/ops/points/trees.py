"""Searching with SciPy's k-d tree, for large clouds of few coordinates on the CPU.

One tree serves a whole batch: an extra coordinate sets its clouds farther apart than any search
reaches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from torch import Tensor

from nbkit.ops.points.clouds import Clouds

MOST_COORDINATES = 8
FEWEST_POINTS = 100  # in the average query's cloud; below it, comparing them all is faster
MOST_PAIRS = 2**22  # that a radius search holds at once, before the cap thins them


def are_better(x: Clouds, y: Clouds) -> bool:
    return (
        x.points.is_cpu
        and x.points.shape[1] <= MOST_COORDINATES
        and int(x.sizes @ y.sizes) > FEWEST_POINTS * len(y.points)
        and _extent(x, y) < 1e100  # a tree takes no NaN, and squares must not overflow
    )


def _extent(x: Clouds, y: Clouds) -> float:
    return float(torch.maximum(x.points.abs().amax(), y.points.abs().amax()))


def _set_apart(x: Clouds, y: Clouds) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """The points and the queries, and a distance that spans any cloud and reaches no other."""
    reach = 3 * _extent(x, y) * math.sqrt(x.points.shape[1]) or 1.0

    def moved(clouds: Clouds) -> NDArray[np.float64]:
        points = clouds.points[clouds.ptr[0] : clouds.ptr[-1]].double().numpy()
        if len(clouds.sizes) == 1:
            return points
        places = np.repeat(np.arange(len(clouds.sizes)) * 2 * reach, clouds.sizes)
        return np.column_stack([points, places])

    return moved(x), moved(y), reach


def _tree(points: NDArray[np.float64]) -> cKDTree:
    return cKDTree(points, balanced_tree=False)


def knn(x: Clouds, y: Clouds, k: int) -> Iterator[Tensor]:
    points, queries, reach = _set_apart(x, y)
    k = min(k, int(x.sizes.max()))
    _, found = _tree(points).query(
        queries, k, distance_upper_bound=reach, workers=torch.get_num_threads()
    )
    rows, query_rows = found.ravel(), np.repeat(np.arange(len(queries)), k)
    exists = rows < len(points)
    yield torch.from_numpy(np.stack([query_rows[exists] + y.ptr[0], rows[exists] + x.ptr[0]]))


def radius(x: Clouds, y: Clouds, r: float) -> Iterator[Tensor]:
    points, queries, reach = _set_apart(x, y)
    tree = _tree(points)
    # The tree computes in float64. Near the boundary the points' own type decides, as on a device.
    inner, outer = r * (1 - 1e-5), min(r * (1 + 1e-5), reach)
    ends = [len(queries)]
    if x.sizes @ y.sizes > MOST_PAIRS:
        counts = tree.query_ball_point(
            queries, outer, return_length=True, workers=torch.get_num_threads()
        )
        ends = [*np.flatnonzero(np.diff(counts.cumsum() // MOST_PAIRS)) + 1, *ends]
    for start, end in zip([0, *ends], ends):
        found = _tree(queries[start:end]).sparse_distance_matrix(tree, outer, output_type="ndarray")
        query_rows, rows = found["i"] + (start + y.ptr[0]), found["j"] + x.ptr[0]
        keys = query_rows << 32 | rows
        if len(unsure := np.flatnonzero(found["v"] >= inner)):
            steps = y.points.numpy()[query_rows[unsure]] - x.points.numpy()[rows[unsure]]
            keys = np.delete(keys, unsure[sum(np.square(steps).T) >= steps.dtype.type(r * r)])
        keys.sort()
        yield torch.from_numpy(np.stack([keys >> 32, keys & 0xFFFFFFFF]))
