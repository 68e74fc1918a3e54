"""The transpose of a SparseTensor, and that of a bare matrix."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.functional import coalesce
from nbkit.pyg_bridge.standins.torch_sparse.storage import picked
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor


def t(src: SparseTensor) -> SparseTensor:
    old, order = src.storage, src.storage.csr2csc()
    row, col = old.col().index_select(0, order), old.row().index_select(0, order)
    out = src.with_entries(row, col, picked(old.value(), order), src.size(1), src.size(0))
    new = out.storage
    new._rowptr, new._rowcount, new._csr2csc = old._colptr, old._colcount, old._csc2csr
    new._colptr, new._colcount, new._csc2csr = old._rowptr, old._rowcount, order
    return out


def transpose(
    index: Tensor, value: Optional[Tensor], m: int, n: int, coalesced: bool = True
) -> tuple[Tensor, Optional[Tensor]]:
    swapped = torch.stack([index[1], index[0]])
    return coalesce(swapped, value, n, m) if coalesced else (swapped, value)
