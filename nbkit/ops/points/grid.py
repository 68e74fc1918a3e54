"""Voxel grids."""

from __future__ import annotations

import itertools
import operator

import torch
from torch import Tensor

from nbkit.backends import splitmix
from nbkit.backends.families.points.clouds import Clouds
from nbkit.errors import bad_argument


def grid_cells(
    points: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell, counting fastest along the first coordinate.

    The cells measure `size`. The grid runs from `start` to `end`, or else just covers the points.
    """
    points = Clouds.of(points, None).points
    for name, vector in (("size", size), ("start", start), ("end", end)):
        if vector is not None and vector.numel() != points.shape[1]:
            raise bad_argument(
                f"{name} has {vector.numel()} numbers, and a point has {points.shape[1]}.",
                "Give one number for each coordinate.",
            )
    if len(points) == 0:
        return points.new_zeros(0, dtype=torch.int64)
    size = size.detach().reshape(-1)
    start = points.amin(0) if start is None else start.detach().reshape(-1)
    end = points.amax(0) if end is None else end.detach().reshape(-1)

    lengths = [last + 1 for last in ((end - start) / size).long().tolist()]
    *strides, cells = itertools.accumulate(lengths, operator.mul, initial=1)
    bits = 64 if splitmix.works_on(points.device) else 32
    if max(map(abs, [*strides, *lengths, cells])) >= 2 ** (bits - 1) - 1:
        raise bad_argument(
            f"A grid with cells of size {size.tolist()} has too many to number in {bits} bits.",
            "Use larger cells, and check that the points are finite.",
        )
    places = ((points - start) / size).long()
    return (places * places.new_tensor(strides)).sum(1)
