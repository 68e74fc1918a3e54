"""Searches among points that are on a device stay there. On the CPU, DGL keeps its own."""

from __future__ import annotations

import itertools
from typing import Any

import dgl
from dgl.geometry import capi
from torch import Tensor

from nbkit.hooks.patches import Patches
from nbkit.ops import points

PATCHES = Patches("Search among points on the device that holds them.")

_ALGORITHMS = ("bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent")


@PATCHES.around(dgl.transforms.functional, "knn")
def _knn(
    original: Any,
    k: int,
    x: Tensor,
    x_segs: Any,
    y: Tensor | None = None,
    y_segs: Any = None,
    algorithm: str = "bruteforce",
    dist: str = "euclidean",
) -> Any:
    """One exact search serves every algorithm. DGL takes the calls that it would refuse or warn of,
    and those with a NaN, for which it makes up neighbors."""
    is_known = algorithm in _ALGORITHMS and not (algorithm == "nn-descent" and y is not None)
    if not x.is_cpu and is_known and dist.lower() in ("euclidean", "cosine"):
        queries, query_segs = (x, x_segs) if y is None else (y, y_segs)
        ptr, query_ptr = _ptr(x_segs), _ptr(query_segs)
        if dist.lower() == "cosine":
            pairs = points.knn(_unit_rows(x), _unit_rows(queries), max(k, 0), ptr, query_ptr)
        else:
            pairs = points.knn(x, queries, max(k, 0), ptr, query_ptr)
        if 0 < pairs.shape[1] == k * len(queries):
            return pairs.to(x_segs.dtype) if isinstance(x_segs, Tensor) else pairs
    if algorithm == "bruteforce-sharemem":  # the same search, as libdgl's GPU does it
        algorithm = "bruteforce"
    return original(k, x, x_segs, y, y_segs, algorithm, dist)


def _ptr(sizes: Any) -> list[int]:
    return [0, *itertools.accumulate(sizes.tolist() if isinstance(sizes, Tensor) else sizes)]


def _unit_rows(x: Tensor) -> Tensor:
    """With DGL's own guard against a zero vector."""
    return x / (x.square().sum(1, keepdim=True).sqrt() + 1e-5)


@PATCHES.around(capi, "_farthest_point_sampler")
def _farthest_points(
    original: Any, data: Tensor, clouds: int, count: int, dist: Tensor, starts: Tensor, out: Tensor
) -> None:
    if data.is_cpu or not 0 < clouds * count <= len(data):
        on_host = out.cpu()
        original(data.detach().cpu(), clouds, count, dist.cpu(), starts.cpu(), on_host)
        out.copy_(on_host)
        return
    size = len(data) // clouds
    ptr = range(0, len(data) + 1, size)
    rows = points.farthest_points(data, ptr, [count] * clouds, starts.tolist())
    out.copy_(rows.fmod(size))  # DGL numbers the points within each cloud
