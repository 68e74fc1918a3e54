"""A batch of point clouds, checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Union

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.errors import bad_argument

Ptr = Union[Tensor, Sequence[int], None]


@dataclass(frozen=True)
class Clouds:
    points: Tensor  # (rows, coordinates)
    ptr: NDArray[np.int64]

    @classmethod
    def of(cls, points: Tensor, ptr: Ptr) -> Clouds:
        if points.dim() != 2 or points.shape[1] == 0:
            summary = f"Points must be rows of coordinates, but have shape {tuple(points.shape)}."
            raise bad_argument(summary, "Reshape them to (points, coordinates).")
        if ptr is None:
            ptr = [0, len(points)]
        offsets = np.array(ptr.tolist() if isinstance(ptr, Tensor) else ptr)
        if (
            offsets.ndim != 1
            or offsets.size == 0
            or offsets.dtype.kind != "i"
            or (np.diff(offsets, prepend=0, append=len(points)) < 0).any()
        ):
            raise bad_argument(
                f"ptr must be a vector of integers that rise from 0 to {len(points)}, the number "
                f"of points, but it is {np.array2string(offsets, threshold=12)}.",
                "Sort the points by cloud, and give the row at which each cloud begins.",
            )
        return cls(points.detach(), offsets.astype(np.int64))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.ptr)

    def padded_rows(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Tensor:
        """A matrix of the row numbers in each range. A short range repeats its last."""
        device = self.points.device
        first, last = torch.from_numpy(np.stack([starts, ends - 1])[..., None]).to(device)
        return torch.minimum(first + torch.arange(int((ends - starts).max()), device=device), last)


def paired(points: Tensor, queries: Tensor, ptr: Ptr, query_ptr: Ptr) -> tuple[Clouds, Clouds]:
    """Two batches of as many clouds, in one floating type that is float32 or wider."""
    dtype = torch.float64 if torch.float64 in (points.dtype, queries.dtype) else torch.float32
    x, y = Clouds.of(points.to(dtype), ptr), Clouds.of(queries.to(dtype), query_ptr)
    if points.shape[1] != queries.shape[1]:
        raise bad_argument(
            f"x has {points.shape[1]} coordinates and y has {queries.shape[1]}.",
            "Give both the same number.",
        )
    if points.device != queries.device:
        summary = f"x is on {points.device} and y is on {queries.device}."
        raise bad_argument(summary, "Move both to one device.")
    length = max(len(x.ptr), len(y.ptr))
    if length > 2 and (ptr is None or query_ptr is None):
        raise bad_argument("Only one of x and y is a batch.", "Give a batch for both or neither.")

    def extended(clouds: Clouds) -> Clouds:  # a batch vector cannot name its last, empty clouds
        return replace(clouds, ptr=np.pad(clouds.ptr, (0, length - len(clouds.ptr)), mode="edge"))

    return extended(x), extended(y)
