"""Sums and products, entry by entry. Only the stored entries take part.

A dense operand is [rows, 1, ...] or [1, columns, ...]. For the `_nnz` forms it has a row for each
entry.
"""

from typing import TYPE_CHECKING, Any, Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor
from nbkit.sparse.ordering import in_common, positions_of

if not TYPE_CHECKING:
    from torch.jit import _overload as overload
else:
    from typing import overload


@overload
def add(src: SparseTensor, other: Tensor) -> SparseTensor: ...
@overload
def add(src: SparseTensor, other: SparseTensor) -> SparseTensor: ...
def add(src: SparseTensor, other: Any) -> SparseTensor:
    if isinstance(other, Tensor):
        return add_nnz(src, _by_entry(src, other), "coo")
    elif isinstance(other, SparseTensor):
        return _union(src, other)
    else:
        raise NotImplementedError("Add a Tensor or a SparseTensor to a SparseTensor.")


@overload
def mul(src: SparseTensor, other: Tensor) -> SparseTensor: ...
@overload
def mul(src: SparseTensor, other: SparseTensor) -> SparseTensor: ...
def mul(src: SparseTensor, other: Any) -> SparseTensor:
    if isinstance(other, Tensor):
        return mul_nnz(src, _by_entry(src, other), "coo")
    elif isinstance(other, SparseTensor):
        return _intersection(src, other)
    else:
        raise AssertionError("Multiply a SparseTensor by a Tensor or a SparseTensor.")


def add_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return add_nnz_(src, _by_entry(src, other), "coo")


def mul_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return mul_nnz_(src, _by_entry(src, other), "coo")


def add_nnz(src: SparseTensor, other: Tensor, layout: Optional[str] = None) -> SparseTensor:
    value = src.storage.value()
    return src.set_value(other + 1 if value is None else value + other.to(value.dtype), layout)


def add_nnz_(src: SparseTensor, other: Tensor, layout: Optional[str] = None) -> SparseTensor:
    value = src.storage.value()
    return src.set_value_(other + 1 if value is None else value.add_(other.to(value.dtype)), layout)


def mul_nnz(src: SparseTensor, other: Tensor, layout: Optional[str] = None) -> SparseTensor:
    value = src.storage.value()
    return src.set_value(other if value is None else value * other.to(value.dtype), layout)


def mul_nnz_(src: SparseTensor, other: Tensor, layout: Optional[str] = None) -> SparseTensor:
    value = src.storage.value()
    return src.set_value_(other if value is None else value.mul_(other.to(value.dtype)), layout)


def _by_entry(src: SparseTensor, other: Tensor) -> Tensor:
    rows, columns = src.sparse_sizes()
    if other.size(0) == rows and other.size(1) == 1:
        return other.squeeze(1).index_select(0, src.storage.row())
    if other.size(0) == 1 and other.size(1) == columns:
        return other.squeeze(0).index_select(0, src.storage.col())
    raise ValueError(f"Size mismatch: give [{rows}, 1] or [1, {columns}], not {list(other.shape)}.")


def _union(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """It has values only if both have."""
    (row_a, col_a, value_a), (row_b, col_b, value_b) = a.coo(), b.coo()
    value = None if value_a is None or value_b is None else torch.cat([value_a, value_b])
    rows, columns = _covering(a, b)
    sizes: tuple[Optional[int], Optional[int]] = (rows, columns)
    row, col = torch.cat([row_a, row_b]), torch.cat([col_a, col_b])
    return SparseTensor(row, None, col, value, sizes, False, True).coalesce("sum")


def _intersection(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    (row_a, col_a, value_a), (row_b, col_b, value_b) = a.coo(), b.coo()
    if value_a is None or value_b is None or not (a.is_coalesced() and b.is_coalesced()):
        raise ValueError("Both matrices need values and no repeated entry. Call coalesce() first.")
    rows, columns = _covering(a, b)
    in_a, in_b = in_common(positions_of(row_a, col_a, columns), positions_of(row_b, col_b, columns))
    in_a, in_b = in_a.to(a.device()), in_b.to(a.device())
    return a.with_entries(row_a[in_a], col_a[in_a], value_a[in_a] * value_b[in_b], rows, columns)


def _covering(a: SparseTensor, b: SparseTensor) -> tuple[int, int]:
    return max(a.size(0), b.size(0)), max(a.size(1), b.size(1))
