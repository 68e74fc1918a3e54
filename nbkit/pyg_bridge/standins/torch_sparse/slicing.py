"""Parts of a SparseTensor. Axes from 2 on are those of its values."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.storage import get_layout, picked
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor
from nbkit.pyg_bridge.standins.torch_sparse.transpose import t


def narrow(src: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    """A run of rows shares its columns and values with `src`."""
    dim = _axis(src, dim)
    start = start + src.size(dim) if start < 0 else start
    if dim == 0:
        return __narrow_diag__(src, (start, 0), (length, src.size(1)))
    if dim > 1:
        return src.set_value(src.value_or_ones().narrow(dim - 1, start, length), "coo")
    col = src.storage.col()
    part = src.storage.entries(((col >= start) & (col < start + length)).nonzero()[:, 0])
    return src.with_entries(part.row(), part.col() - start, part.value(), src.size(0), length)


def __narrow_diag__(
    src: SparseTensor, start: tuple[int, int], length: tuple[int, int]
) -> SparseTensor:
    """One block of a block-diagonal matrix, as PyG takes a graph out of a batch."""
    rowptr, col, value = src.csr()
    rowptr = rowptr.narrow(0, start[0], length[0] + 1)
    first, last = int(rowptr[0]), int(rowptr[-1])
    col = col[first:last] if start[1] == 0 else col[first:last] - start[1]
    value = None if value is None else value[first:last]
    sizes: tuple[Optional[int], Optional[int]] = (length[0], length[1])
    return SparseTensor(None, rowptr - first, col, value, sizes, True, length[1] == src.size(1))


def select(src: SparseTensor, dim: int, idx: int) -> SparseTensor:
    """The result keeps the axis, with a length of 1."""
    return narrow(src, dim, idx, 1)


def index_select(src: SparseTensor, dim: int, idx: Tensor) -> SparseTensor:
    assert idx.dim() == 1, "idx must be a vector."
    dim = _axis(src, dim)
    if dim > 1:
        return src.set_value(src.value_or_ones().index_select(dim - 1, idx), "coo")
    return _rows(src, idx) if dim == 0 else t(_rows(t(src), idx))


def _rows(src: SparseTensor, idx: Tensor) -> SparseTensor:
    old_rowptr, col, value = src.csr()
    rowptr = torch.constant_pad_nd(src.storage.rowcount()[idx].cumsum(0), [1, 0])
    row = torch.ops.torch_sparse.ptr2ind(rowptr, int(rowptr[-1]))
    shifts = old_rowptr[:-1][idx] - rowptr[:-1]
    entries = shifts.index_select(0, row).add_(torch.arange(row.numel(), device=row.device))
    sizes: tuple[Optional[int], Optional[int]] = (idx.numel(), src.size(1))
    col, value = col.index_select(0, entries), picked(value, entries)
    return SparseTensor(row, rowptr, col, value, sizes, True, True)


def permute(src: SparseTensor, perm: Tensor) -> SparseTensor:
    assert src.is_quadratic(), "Only a square matrix can be permuted."
    return index_select(index_select(src, 0, perm), 1, perm)


def masked_select(src: SparseTensor, dim: int, mask: Tensor) -> SparseTensor:
    dim = _axis(src, dim)
    kept = _where(mask, src.size(dim)).to(src.device())
    if dim != 1:
        return index_select(src, dim, kept)
    mask = mask.to(src.device())
    part = src.storage.entries(mask.index_select(0, src.storage.col()).nonzero()[:, 0])
    col = (mask.cumsum(0) - 1).index_select(0, part.col())
    return src.with_entries(part.row(), col, part.value(), src.size(0), kept.numel())


def index_select_nnz(src: SparseTensor, idx: Tensor, layout: Optional[str] = None) -> SparseTensor:
    """The entries stay in the order of `idx`, which should therefore rise."""
    assert idx.dim() == 1, "idx must be a vector."
    if get_layout(layout) == "csc":
        idx = src.storage.csc2csr()[idx]
    row, col, value = src.coo()
    value = None if value is None else value[idx]
    return src.with_entries(row[idx], col[idx], value, src.size(0), src.size(1))


def masked_select_nnz(
    src: SparseTensor, mask: Tensor, layout: Optional[str] = None
) -> SparseTensor:
    if get_layout(layout) == "csc":
        mask = mask[src.storage.csc2csr()]
    return src.from_storage(src.storage.entries(_where(mask, src.nnz()).to(src.device())))


def _where(mask: Tensor, length: int) -> Tensor:
    assert mask.dim() == 1, "mask must be a vector."
    if mask.numel() != length or mask.dtype not in (torch.bool, torch.uint8):
        raise IndexError(f"mask must be {length} booleans.")
    return mask.nonzero()[:, 0]


def _axis(src: SparseTensor, dim: int) -> int:
    if dim > 1 and not src.has_value():
        raise ValueError(f"A matrix without values has no axis {dim}.")
    if dim < -src.dim() or dim >= src.dim():
        raise IndexError(f"A matrix of {src.dim()} axes has no axis {dim}.")
    return dim % src.dim()
