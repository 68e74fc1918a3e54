"""The functions on a bare matrix of m rows and n columns: `index`, [2, entries], and `value`."""

from typing import Any, Optional

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.family import FLOATS
from nbkit.ops.graph_cache import snapshot, sorting_pays
from nbkit.ops.transforms import is_tracing
from nbkit.pyg_bridge.standins.sums import scatter_sum
from nbkit.pyg_bridge.standins.torch_sparse.matmul import spspmm_sum
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor
from nbkit.sparse import products
from nbkit.sparse.indices import Indices
from nbkit.sparse.matrix import Matrix
from nbkit.sparse.pattern import Coo

_FEWEST_FUSED_TERMS = 2**20  # below this, finding the sorted edges costs more than it saves
_NANOSECONDS_A_TERM = 4  # what the kernel saves on the CPU, forward and backward


def coalesce(
    index: Tensor, value: Optional[Tensor], m: int, n: int, op: str = "add"
) -> tuple[Tensor, Optional[Tensor]]:
    """Sort the entries by row and column, and reduce those that repeat by `op`."""
    return _bare(_matrix(index, value, m, n).coalesce(op))


def spadd(
    indexA: Tensor, valueA: Tensor, indexB: Tensor, valueB: Tensor, m: int, n: int
) -> tuple[Tensor, Optional[Tensor]]:
    return coalesce(torch.cat([indexA, indexB], 1), torch.cat([valueA, valueB]), m, n)


def spspmm(
    indexA: Tensor,
    valueA: Optional[Tensor],
    indexB: Tensor,
    valueB: Optional[Tensor],
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> tuple[Tensor, Optional[Tensor]]:
    """The entries may be in any order, whatever `coalesced` says."""
    return _bare(spspmm_sum(_matrix(indexA, valueA, m, k), _matrix(indexB, valueB, k, n)))


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    assert matrix.size(-2) == n, f"The dense matrix has {matrix.size(-2)} rows, not {n}."
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        fused = _fused(index, value, m, matrix)
        if fused is not None:
            return fused
    terms = matrix.index_select(-2, index[1]) * value.unsqueeze(-1)
    return scatter_sum(terms, index[0], -2, None, m)


def _fused(index: Tensor, value: Tensor, rows: int, x: Tensor) -> Optional[Tensor]:
    """The product with no row of terms for each entry, if the matrix is worth sorting."""
    is_plain = x.dim() == 2 and value.shape == index.shape[1:] and x.dtype is value.dtype
    terms = value.numel() * x.shape[-1]
    if is_tracing() or not is_plain or x.dtype not in FLOATS or terms < _FEWEST_FUSED_TERMS:
        return None
    entries = snapshot(index)
    if not sorting_pays(entries, len(value), terms * _NANOSECONDS_A_TERM):
        return None
    pattern = Coo(Indices.of_snapshot(entries), (rows, len(x)))
    try:
        pattern.graph()
    except ValueError:
        return None  # torch then reports the bad index, as it does for a small matrix
    return products.spmm(Matrix(pattern, value), x)


def eye(
    m: int, dtype: Optional[torch.dtype] = None, device: Optional[torch.device] = None
) -> tuple[Tensor, Tensor]:
    return torch.arange(m, device=device).repeat(2, 1), torch.ones(m, dtype=dtype, device=device)


def to_torch_sparse(index: Tensor, value: Tensor, m: int, n: int) -> Tensor:
    return torch.sparse_coo_tensor(index, value, (m, n))


def from_torch_sparse(A: Tensor) -> tuple[Tensor, Tensor]:
    return A.indices(), A.values()


def to_scipy(index: Tensor, value: Tensor, m: int, n: int) -> sp.coo_matrix:
    return sp.coo_matrix((value.detach().cpu().numpy(), tuple(index.cpu().numpy())), (m, n))


def from_scipy(A: Any) -> tuple[Tensor, Tensor]:
    entries = A.tocoo()
    index = np.stack([entries.row, entries.col]).astype(np.int64)
    return torch.from_numpy(index), torch.from_numpy(entries.data)


def _matrix(index: Tensor, value: Optional[Tensor], m: int, n: int) -> SparseTensor:
    sizes: tuple[Optional[int], Optional[int]] = (m, n)
    return SparseTensor(index[0], None, index[1], value, sizes)


def _bare(matrix: SparseTensor) -> tuple[Tensor, Optional[Tensor]]:
    row, col, value = matrix.coo()
    return torch.stack([row, col]), value
