"""Searching by comparing every query with every point of its cloud, a bounded block at a time.

This serves any device and any number of coordinates. Small clouds share a block, padded to one
size, and the queries of a large cloud are spread over several.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.backends.families.points.clouds import Clouds

DISTANCES_ON_A_CPU = 2**18  # in a block: they stay in the cache
DISTANCES_ON_A_DEVICE = 2**24
MOST_COORDINATES_WITHOUT_A_PRODUCT = 8
SPARE_CANDIDATES = 8


@dataclass(frozen=True)
class Block:
    rows: Tensor  # (clouds, points): their row numbers
    query_rows: Tensor  # (clouds, queries)
    points: Tensor  # (clouds, points, coordinates)
    queries: Tensor  # (clouds, queries, coordinates)
    is_padded: bool

    def distances(self) -> Tensor:
        """(clouds, queries, points): squared, and infinite to a point that is padding."""
        points = self.points.permute(2, 0, 1).contiguous()[:, :, None, :]
        total = (self.queries[..., :1] - points[0]).square_()
        for axis in range(1, len(points)):
            total += (self.queries[..., axis : axis + 1] - points[axis]).square_()
        return self.without_padding(total)

    def without_padding(self, distances: Tensor) -> Tensor:
        if self.is_padded:
            distances.masked_fill_(_is_padding(self.rows)[:, None, :], math.inf)
        return distances

    def pairs(self, wanted: Tensor, places: Tensor | None = None) -> Tensor:
        """The query and point rows where `wanted`, whose last axis is `places` or every point."""
        if self.is_padded:
            wanted = wanted.masked_fill(_is_padding(self.query_rows)[:, :, None], False)
        cloud, query, place = wanted.nonzero().unbind(1)
        if places is not None:
            place = places[cloud, query, place]
        return torch.stack([self.query_rows[cloud, query], self.rows[cloud, place]])


def _is_padding(rows: Tensor) -> Tensor:
    return rows - rows[:, :1] != torch.arange(rows.shape[1], device=rows.device)


def blocks(x: Clouds, y: Clouds, numbers_per_query: int = 0) -> Iterator[Block]:
    """They come in the order of the queries. A cloud with no points or no queries is in none."""
    budget = DISTANCES_ON_A_CPU if x.points.is_cpu else DISTANCES_ON_A_DEVICE
    sizes, query_sizes = x.sizes, y.sizes
    widths = np.maximum(sizes, numbers_per_query)
    heights = np.maximum(query_sizes, x.points.shape[1])  # padded coordinates take room too
    for group in _groups(widths.tolist(), heights.tolist(), sizes * query_sizes > 0, budget):
        rows = x.padded_rows(x.ptr[group], x.ptr[1:][group])
        points = x.points[rows]
        is_padded = bool(np.ptp(sizes[group]) or np.ptp(query_sizes[group]))
        step = max(budget // int(widths[group].max()), 1)
        for query_rows in y.padded_rows(y.ptr[group], y.ptr[1:][group]).split(step, dim=1):
            yield Block(rows, query_rows, points, y.points[query_rows], is_padded)


def _groups(
    widths: list[int], heights: list[int], wanted: NDArray[np.bool_], budget: int
) -> Iterator[list[int]]:
    """Runs of clouds whose padded area is within the budget, or else single clouds."""
    group: list[int] = []
    width = height = 0
    for cloud in np.flatnonzero(wanted).tolist():
        width, height = max(width, widths[cloud]), max(height, heights[cloud])
        if group and (len(group) + 1) * width * height > budget:
            yield group
            group, width, height = [], widths[cloud], heights[cloud]
        group.append(cloud)
    if group:
        yield group


def knn(x: Clouds, y: Clouds, k: int) -> Iterator[Tensor]:
    coordinates, candidates = x.points.shape[1], k + SPARE_CANDIDATES
    is_wide = coordinates > MOST_COORDINATES_WITHOUT_A_PRODUCT
    for block in blocks(x, y, candidates * coordinates if is_wide else 0):
        size = block.rows.shape[1]
        found = _knn_by_product(block, k) if is_wide and size > candidates else None
        distances, places = found or block.distances().topk(min(k, size), largest=False)
        yield block.pairs(distances < math.inf, places)


def _knn_by_product(block: Block, k: int) -> tuple[Tensor, Tensor] | None:
    """A matrix product picks candidates, and their true distances rank them.

    The product loses digits when neighbors are close and far from the center. The candidates show
    how many, and if a point that was passed over could be among the nearest, this returns None.
    """
    center = block.points.mean(1, keepdim=True)
    points, queries = block.points - center, block.queries - center
    with torch._C._DisableAutocast():
        rough = torch.baddbmm(points.square().sum(2)[:, None], queries, points.mT, alpha=-2)
    rough, places = block.without_padding(rough).topk(k + SPARE_CANDIDATES, largest=False)
    rough += queries.square().sum(2, keepdim=True)

    clouds, size, coordinates = points.shape
    firsts = torch.arange(clouds, device=places.device)[:, None, None] * size
    chosen = block.points.view(-1, coordinates).index_select(0, (places + firsts).view(-1))
    exact = chosen.view(*places.shape, -1).sub_(block.queries[:, :, None]).square_().sum(3)
    is_padding = rough == math.inf
    error = (rough - exact).masked_fill_(is_padding, 0).abs_().amax()
    distances, order = exact.masked_fill_(is_padding, math.inf).topk(k, largest=False)
    if not (rough[..., -1] - 2 * error >= distances[..., -1]).all():
        return None
    return distances, places.gather(2, order)


def radius(x: Clouds, y: Clouds, r: float, most: int, skip_same_row: bool) -> Iterator[Tensor]:
    for block in blocks(x, y):
        pairs = block.pairs(block.distances() < r * r)
        if skip_same_row:
            pairs = pairs[:, pairs[0] != pairs[1]]
        if pairs.shape[1] > most:
            is_early = pairs[0, most:] != pairs[0, :-most]  # among its query's first `most`
            pairs = torch.cat([pairs[:, :most], pairs[:, most:][:, is_early]], dim=1)
        yield pairs


def nearest(x: Clouds, y: Clouds) -> Iterator[Tensor]:
    for block in blocks(x, y):
        distances = block.distances()
        places = distances.masked_fill_(distances.isnan(), math.inf).argmin(2)
        rows = block.rows.gather(1, places)
        yield rows[~_is_padding(block.query_rows)] if block.is_padded else rows.view(-1)
