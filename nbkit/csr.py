"""The trainer's weighted matrix, in compressed sparse rows, validated once."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

MOST_NODES = 2**31 - 1  # node numbers are 32-bit; edge offsets are 64-bit
HEAVY_DEGREE = 128  # on a GPU, a row with more edges than this gets a whole block


class Csr:
    """Row r holds edges offsets[r] .. offsets[r + 1]. Never modify one."""

    def __init__(self, matrix: Any, device: torch.device | str = "cpu", order: Any = None) -> None:
        """Copy a scipy sparse matrix. Repeated entries are added up, and columns rise in a row.

        With `order`, node order[i] of a square matrix becomes node i. A row's edges then keep
        their sequence, so sums keep their bits, but the columns no longer rise.
        """
        if max(matrix.shape) > MOST_NODES:
            raise ValueError(f"a graph has at most {MOST_NODES:,} nodes, not {max(matrix.shape):,}")
        csr = matrix.tocsr(copy=True)
        csr.check_format(full_check=True)  # raises ValueError for an index out of range
        csr.sum_duplicates()
        self.columns_rise = order is None
        if order is not None:
            if not all(np.array_equal(np.sort(order), np.arange(size)) for size in csr.shape):
                raise ValueError("order must name each node of a square matrix once")
            csr = csr[order]
            csr.indices = np.argsort(order).astype(np.int32)[csr.indices]
        self.rows, self.cols = map(int, csr.shape)
        self.offsets = torch.from_numpy(csr.indptr.astype(np.int64, copy=False)).to(device)
        self.columns = torch.from_numpy(csr.indices.astype(np.int32, copy=False)).to(device)
        self.weights = torch.from_numpy(csr.data.astype(np.float32, copy=False)).to(device)
        self.device = self.offsets.device

    @property
    def degrees(self) -> Tensor:
        return self.offsets.diff()

    @cached_property
    def schedule(self) -> tuple[Tensor, int]:
        return schedule_of(self.degrees)


def schedule_of(degrees: Tensor) -> tuple[Tensor, int]:
    """The rows by falling degree, and how many of them are heavy."""
    falling, rows = degrees.sort(descending=True, stable=True)
    return rows.int(), int((falling > HEAVY_DEGREE).sum())
