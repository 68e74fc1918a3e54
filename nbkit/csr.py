"""The trainer's weighted matrix, in compressed sparse rows, validated once."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, spmatrix
from torch import Tensor

MOST_NODES = 2**31 - 1  # node numbers are 32-bit; edge offsets are 64-bit
HEAVY_DEGREE = 128  # on a GPU, a row with more edges than this gets a whole block
WINDOW = 256  # rows
USUAL_ROW_BYTES = 256  # 64 floats


class Csr:
    """Row r holds edges offsets[r] .. offsets[r + 1]. Never modify one."""

    def __init__(
        self,
        matrix: spmatrix,
        device: torch.device | str = "cpu",
        order: NDArray[np.int64] | None = None,
        sort: bool = True,
    ) -> None:
        """Copy a scipy sparse matrix. Repeated entries are added up, and columns rise in a row.

        With `order`, node order[i] of a square matrix becomes node i. A row's edges then keep
        their sequence, so sums are bitwise the same, but the columns no longer rise.
        Without `sort`, the entries stay as they are stored.
        """
        if max(matrix.shape) > MOST_NODES:
            raise ValueError(f"a graph has at most {MOST_NODES:,} nodes, not {max(matrix.shape):,}")
        csr = matrix.tocsr(copy=True)
        csr.check_format(full_check=True)  # raises ValueError for an index out of range
        if sort:
            csr.sum_duplicates()
        self.columns_rise = sort and order is None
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

    def to_scipy(self) -> csr_matrix:
        arrays = (array.cpu().numpy() for array in (self.weights, self.columns, self.offsets))
        return csr_matrix(tuple(arrays), (self.rows, self.cols))

    @property
    def degrees(self) -> Tensor:
        return self.offsets.diff()

    @cached_property
    def schedule(self) -> tuple[Tensor, int]:
        return schedule_of(self.degrees)


def cache_bytes(device: torch.device) -> int:
    """The size of the cache that gathered rows are reused from: a GPU's L2, or a CPU core's."""
    if device.type != "cuda":
        return 2**21
    return int(getattr(torch.cuda.get_device_properties(device), "L2_cache_size", 2**22))


def schedule_of(degrees: Tensor) -> tuple[Tensor, int]:
    """The order in which a GPU takes the rows, and how many at its head are heavy.

    Rows of like degree go together, so that the lanes of a warp finish together. Where the table
    outgrows the cache, light rows are sorted only within windows: rows that lie together then run
    together, and share their neighbours in the cache.
    """
    heavy, keys = degrees > HEAVY_DEGREE, -degrees
    if len(degrees) * USUAL_ROW_BYTES > cache_bytes(degrees.device):
        windows = torch.arange(len(degrees), device=degrees.device) // WINDOW
        keys = torch.where(heavy, keys, windows * (HEAVY_DEGREE + 1) + keys)
    return keys.argsort(stable=True).int(), int(heavy.sum())
