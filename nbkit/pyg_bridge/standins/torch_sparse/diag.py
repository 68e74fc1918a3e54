"""The diagonals of a SparseTensor. Diagonal k lies k columns to the right of the main one."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor


def remove_diag(src: SparseTensor, k: int = 0) -> SparseTensor:
    row, col, _ = src.coo()
    return _with_counts_of(src, src.from_storage(src.storage.entries(_off(row, col, k))))


def set_diag(src: SparseTensor, values: Optional[Tensor] = None, k: int = 0) -> SparseTensor:
    """Every place on the diagonal gets an entry. A matrix without values ignores `values`."""
    row, col, value = src.coo()
    kept, rows, columns = _off(row, col, k), src.sparse_size(0), src.sparse_size(1)
    row, col = row.index_select(0, kept), col.index_select(0, kept)
    is_old = torch.ops.torch_sparse.non_diag_mask(row, col, rows, columns, k)
    old, new = is_old.nonzero()[:, 0], (~is_old).nonzero()[:, 0]
    along = torch.arange(new.numel(), device=row.device) + max(-k, 0)
    if value is not None:
        filling = value.new_ones([]) if values is None else values
        value = _merged(value.index_select(0, kept), old, filling, new)
    row, col = _merged(row, old, along, new), _merged(col, old, along + k, new)
    return _with_counts_of(src, src.with_entries(row, col, value, rows, columns))


def fill_diag(src: SparseTensor, fill_value: float, k: int = 0) -> SparseTensor:
    value = src.storage.value()
    return set_diag(src, None if value is None else value.new_full([], fill_value), k)


def get_diag(src: SparseTensor) -> Tensor:
    row, value = src.storage.row(), src.value_or_ones()
    entries, shape = (row == src.storage.col()).nonzero()[:, 0], list(value.shape)
    shape[0] = min(src.sparse_size(0), src.sparse_size(1))
    diagonal = value.new_zeros(shape)
    diagonal[row[entries]] = value[entries]
    return diagonal


def _off(row: Tensor, col: Tensor, k: int) -> Tensor:
    return (col != (row if k == 0 else row + k)).nonzero()[:, 0]


def _merged(old: Tensor, old_places: Tensor, new: Tensor, new_places: Tensor) -> Tensor:
    shape = list(old.shape)
    shape[0] = old_places.numel() + new_places.numel()
    merged = old.new_empty(shape).index_copy_(0, old_places, old)
    merged[new_places] = new
    return merged


def _with_counts_of(src: SparseTensor, out: SparseTensor) -> SparseTensor:
    for key in src.storage.cached_keys():
        if key.endswith("count"):
            out.storage.cache_([key])
    return out
