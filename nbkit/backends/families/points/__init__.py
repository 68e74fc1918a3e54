"""Searches in batches of point clouds: k-d trees on the CPU, and `blocks` as the reference.

Both primitives take what `clouds.paired` returns, which has checked it, and give (2, pairs): a
query's row over a point's. `nbkit.ops.points` says what they promise.
"""

from __future__ import annotations

from collections.abc import Iterable
from ctypes import c_double, c_int64, c_void_p

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import Inputs
from nbkit.backends.families.points import blocks
from nbkit.backends.families.points.clouds import Clouds, paired
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.library import Library

LIKELY_NEIGHBORS = 128  # a radius search that finds more for some query runs again, with room

SearchArgs = structure(
    "SearchArgs",
    ("points queries ptr query_ptr offsets found counts", c_void_p),
    ("clouds width is_double most skip_same_row", c_int64),
    ("r_squared", c_double),
)


class Points(Backend):
    family = "points"
    dtypes = ()  # its results are integers, and one library takes float32 and float64

    def knn(self, x: Clouds, y: Clouds, k: int) -> Tensor:
        self._expect_here("x", x.points.device)
        if (k := min(k, int(x.sizes.max(initial=0)))) <= 0:
            return self._joined([])
        if library := self.library_for("knn"):
            return _launch(library, "nb_knn", x, y, room=k, most=k)
        return self._joined(blocks.knn(x, y, k))

    def radius(self, x: Clouds, y: Clouds, r: float, most: int, skip_same_row: bool) -> Tensor:
        self._expect_here("x", x.points.device)
        if (most := min(most, int(x.sizes.max(initial=0)))) <= 0:
            return self._joined([])
        if library := self.library_for("radius"):
            settings = {"most": most, "skip_same_row": skip_same_row, "r_squared": r * r}
            return _launch(library, "nb_radius", x, y, min(most, LIKELY_NEIGHBORS), **settings)
        return self._joined(blocks.radius(x, y, r, most, skip_same_row))

    def _joined(self, parts: Iterable[Tensor]) -> Tensor:
        return torch.cat([torch.zeros(2, 0, dtype=torch.int64, device=self.device), *parts], dim=1)

    @staticmethod
    def suite() -> Suite:
        return Suite(Points, [_cases], [(1, 1), (1, 3), (1, 20)])


def _launch(
    library: Library, kernel: str, x: Clouds, y: Clouds, room: int, **settings: float
) -> Tensor:
    """Each query gets `room` for its results, or on a second try exactly what it needs."""
    points, queries = (clouds.points.resolve_neg().contiguous() for clouds in (x, y))
    counts = np.zeros(len(queries), dtype=np.int64)
    args = SearchArgs(
        points=library.address(points),
        queries=library.address(queries),
        ptr=x.ptr.ctypes.data,
        query_ptr=y.ptr.ctypes.data,
        counts=counts.ctypes.data,
        clouds=len(x.ptr) - 1,
        width=points.shape[1],
        is_double=points.dtype is torch.float64,
        **settings,
    )

    def search(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        found = np.empty(offsets[-1], dtype=np.int64)
        args.offsets, args.found = offsets.ctypes.data, found.ctypes.data
        library.call(kernel, args)
        return found

    rows = search(np.arange(len(queries) + 1, dtype=np.int64) * room)
    if (counts > room).any():
        rows = search(np.append(0, counts.cumsum()))
    elif (counts < room).any():
        rows = rows.reshape(-1, room)[np.arange(room) < counts[:, None]]
    return torch.from_numpy(np.stack([np.arange(len(queries)).repeat(counts), rows]))


def _cases(backend: Points, inputs: Inputs, heads: int, width: int) -> Answers:
    """Clouds of several leaves, of a part of one and of none. No two distances are nearly equal."""
    points, queries = (inputs.floats(inputs.rng.random((count, width))) for count in (160, 9))
    for dtype in (torch.float32, torch.float64 if points.is_cpu else torch.float32):
        x, y = paired(points.to(dtype), queries.to(dtype), [0, 3, 3, 160], [0, 2, 3, 9])
        yield "knn", backend.knn(x, y, 5)
        yield "radius", backend.radius(x, y, 0.35 * width**0.5, 12, skip_same_row=True)
        yield "radius with many neighbors", backend.radius(x, y, width, 150, skip_same_row=False)
