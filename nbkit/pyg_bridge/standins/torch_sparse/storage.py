"""The entries of a SparseTensor in row-major order, and the other layouts that were asked for.

The attributes are those of the compiled package, so each opens the other's pickles.
"""

import warnings
from typing import Optional

import torch
from torch import Tensor

from nbkit.sparse.ordering import positions_of, sorting_order


def get_layout(layout: Optional[str] = None) -> str:
    if layout is None:
        warnings.warn("No `layout` was given, so the order is taken to be 'coo'.", stacklevel=3)
        return "coo"
    assert layout in ("coo", "csr", "csc"), "layout must be 'coo', 'csr' or 'csc'."
    return layout


def picked(value: Optional[Tensor], entries: Tensor) -> Optional[Tensor]:
    return None if value is None else value.index_select(0, entries)


def _size(given: Optional[int], index: Tensor, trust_data: bool) -> int:
    if given is not None and trust_data:
        return given
    least = int(index.max()) + 1 if index.numel() > 0 else 0
    if given is None:
        return least
    assert least <= given, f"The index {least - 1} does not fit a sparse size of {given}."
    return given


def _vector(name: str, index: Optional[Tensor], length: int, col: Tensor) -> Optional[Tensor]:
    if index is None:
        return None
    fits = index.dtype == torch.long and index.dim() == 1 and index.numel() == length
    assert fits, f"{name} must be a vector of {length} int64s."
    assert index.device == col.device, f"{name} must be on {col.device}, as col is."
    return index.contiguous()


def _values(value: Optional[Tensor], col: Tensor) -> Optional[Tensor]:
    if value is None:
        return None
    fits = value.size(0) == col.numel() and value.device == col.device
    assert fits, f"value must have {col.numel()} rows, on {col.device}."
    return value.contiguous()


class SparseStorage:
    __module__ = "torch_sparse.storage"

    def __init__(
        self,
        row: Optional[Tensor] = None,
        rowptr: Optional[Tensor] = None,
        col: Optional[Tensor] = None,
        value: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        rowcount: Optional[Tensor] = None,
        colptr: Optional[Tensor] = None,
        colcount: Optional[Tensor] = None,
        csr2csc: Optional[Tensor] = None,
        csc2csr: Optional[Tensor] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        assert col is not None, "Give col, with row or rowptr."
        assert col.dtype == torch.long, "col must be int64."
        assert col.dim() == 1, "col must be a vector."
        given_rows = None if sparse_sizes is None else sparse_sizes[0]
        if rowptr is not None:
            rows = rowptr.numel() - 1 if given_rows is None else given_rows
        else:
            assert row is not None, "Give row or rowptr."
            rows = _size(given_rows, row, trust_data)
        columns = _size(None if sparse_sizes is None else sparse_sizes[1], col, trust_data)

        self._row = _vector("row", row, col.numel(), col)
        self._rowptr = _vector("rowptr", rowptr, rows + 1, col)
        self._col = col.contiguous()
        self._value = _values(value, col)
        self._sparse_sizes = (rows, columns)
        self._rowcount = _vector("rowcount", rowcount, rows, col)
        self._colptr = _vector("colptr", colptr, columns + 1, col)
        self._colcount = _vector("colcount", colcount, columns, col)
        self._csr2csc = _vector("csr2csc", csr2csc, col.numel(), col)
        self._csc2csr = _vector("csc2csr", csc2csr, col.numel(), col)

        order = None if is_sorted else sorting_order(self.positions())
        if order is not None:
            order = order.to(col.device)
            self._row, self._col = self.row().index_select(0, order), col.index_select(0, order)
            self._value, self._csr2csc, self._csc2csr = picked(value, order), None, None

    @classmethod
    def empty(cls) -> "SparseStorage":
        nothing = torch.zeros(0, dtype=torch.long)
        return SparseStorage(
            nothing, None, nothing, None, None, None, None, None, None, None, True, True
        )

    def row(self) -> Tensor:
        row, rowptr = self._row, self._rowptr
        if row is None:
            assert rowptr is not None
            row = self._row = torch.ops.torch_sparse.ptr2ind(rowptr, self._col.numel())
        return row

    def rowptr(self) -> Tensor:
        rowptr = self._rowptr
        if rowptr is None:
            rowptr = self._rowptr = torch.ops.torch_sparse.ind2ptr(self.row(), self.sparse_size(0))
        return rowptr

    def col(self) -> Tensor:
        return self._col

    def value(self) -> Optional[Tensor]:
        return self._value

    def positions(self) -> Tensor:
        return positions_of(self.row(), self._col, self.sparse_size(1))

    def rowcount(self) -> Tensor:
        counts = self._rowcount
        if counts is None:
            counts = self._rowcount = self.rowptr().diff()
        return counts

    def colcount(self) -> Tensor:
        counts = self._colcount
        if counts is None:
            zeros = self._col.new_zeros([self.sparse_size(1)])
            counts = self._colcount = zeros.scatter_add_(0, self._col, torch.ones_like(self._col))
        return counts

    def colptr(self) -> Tensor:
        colptr = self._colptr
        if colptr is None:
            colptr = self._colptr = torch.constant_pad_nd(self.colcount().cumsum(0), [1, 0])
        return colptr

    def csr2csc(self) -> Tensor:
        """For each entry in column-major order, its place in row-major order."""
        order = self._csr2csc
        if order is None:
            positions = positions_of(self._col, self.row(), self.sparse_size(0))
            order = self._csr2csc = positions.sort(stable=True)[1].to(self._col.device)
        return order

    def csc2csr(self) -> Tensor:
        order = self._csc2csr
        if order is None:
            places = torch.arange(self._col.numel(), device=self._col.device)
            order = self._csc2csr = torch.empty_like(places).scatter_(0, self.csr2csc(), places)
        return order

    def has_row(self) -> bool:
        return self._row is not None

    def has_rowptr(self) -> bool:
        return self._rowptr is not None

    def has_value(self) -> bool:
        return self._value is not None

    def has_rowcount(self) -> bool:
        return self._rowcount is not None

    def has_colptr(self) -> bool:
        return self._colptr is not None

    def has_colcount(self) -> bool:
        return self._colcount is not None

    def has_csr2csc(self) -> bool:
        return self._csr2csc is not None

    def has_csc2csr(self) -> bool:
        return self._csc2csr is not None

    def cached_keys(self) -> list[str]:
        names = ["rowcount", "colptr", "colcount", "csr2csc", "csc2csr"]
        keys: list[str] = []
        for name, tensor in zip(names, self.tensors()[4:]):
            if tensor is not None:
                keys.append(name)
        return keys

    def num_cached_keys(self) -> int:
        return len(self.cached_keys())

    def cache_(self, keys: list[str]) -> "SparseStorage":
        """Compute those of the layouts in `cached_keys` that are named."""
        if "rowcount" in keys:
            self.rowcount()
        if "colptr" in keys:
            self.colptr()
        if "colcount" in keys:
            self.colcount()
        if "csr2csc" in keys:
            self.csr2csc()
        if "csc2csr" in keys:
            self.csc2csr()
        return self

    def fill_cache_(self) -> "SparseStorage":
        self.row()
        self.rowptr()
        return self.cache_(["rowcount", "colptr", "colcount", "csr2csc", "csc2csr"])

    def clear_cache_(self) -> "SparseStorage":
        self._rowcount, self._colptr, self._colcount = None, None, None
        self._csr2csc, self._csc2csr = None, None
        return self

    def set_value_(self, value: Optional[Tensor], layout: Optional[str] = None) -> "SparseStorage":
        value = _values(value, self._col)
        is_by_column = value is not None and get_layout(layout) == "csc"
        self._value = picked(value, self.csc2csr()) if is_by_column else value
        return self

    def set_value(self, value: Optional[Tensor], layout: Optional[str] = None) -> "SparseStorage":
        if layout is not None and layout == "csc":
            self.csc2csr()  # so that it is computed once, not for each copy
        return self.copy().set_value_(value, layout)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._sparse_sizes

    def sparse_size(self, dim: int) -> int:
        return self._sparse_sizes[dim]

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseStorage":
        rows, columns = sparse_sizes
        rows, columns = _size(rows, self.row(), False), _size(columns, self._col, False)
        return self.with_entries(self.row(), self._col, self._value, rows, columns)

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseStorage":
        total = self.sparse_size(0) * self.sparse_size(1)
        rows = total // num_cols if num_rows == -1 and num_cols > 0 else num_rows
        columns = total // num_rows if num_cols == -1 and num_rows > 0 else num_cols
        fits = rows > 0 and rows * columns == total
        assert fits, f"A matrix of {total} places cannot become {num_rows} by {num_cols}."
        positions, device = self.positions(), self._col.device
        row, col = (positions // columns).to(device), (positions % columns).to(device)
        return self.with_entries(row, col, self._value, rows, columns)

    def is_coalesced(self) -> bool:
        positions = self.positions()
        return bool((positions[1:] > positions[:-1]).all())

    def coalesce(self, reduce: str = "add") -> "SparseStorage":
        """Reduce the values that share a position."""
        positions, device = self.positions(), self._col.device
        if bool((positions[1:] > positions[:-1]).all()):
            return self
        ordered, order = self, sorting_order(positions)
        if order is not None:  # PyG's samplers promise `is_sorted` with only the rows in order
            ordered, positions = self.entries(order.to(device)), positions[order]
        is_bound = torch.constant_pad_nd(positions[1:] != positions[:-1], [1, 1], 1)
        bounds, value = is_bound.nonzero()[:, 0].to(device), ordered.value()
        if value is not None:
            value = torch.ops.torch_sparse.reduce_rows(value, bounds, reduce)
        row = ordered.row().index_select(0, bounds[:-1])
        col = ordered.col().index_select(0, bounds[:-1])
        return self.with_entries(row, col, value, self.sparse_size(0), self.sparse_size(1))

    def entries(self, chosen: Tensor) -> "SparseStorage":
        """Only these entries, in this order."""
        row, col = self.row().index_select(0, chosen), self._col.index_select(0, chosen)
        rows, columns = self._sparse_sizes
        return self.with_entries(row, col, picked(self._value, chosen), rows, columns)

    def with_entries(
        self, row: Tensor, col: Tensor, value: Optional[Tensor], rows: int, columns: int
    ) -> "SparseStorage":
        """Another storage, from entries that are known to be sorted and in range."""
        sizes: tuple[Optional[int], Optional[int]] = (rows, columns)
        # TorchScript knows no defaults of a class while it compiles that class.
        return SparseStorage(row, None, col, value, sizes, None, None, None, None, None, True, True)

    def tensors(self) -> list[Optional[Tensor]]:
        """In the order of the constructor's parameters."""
        given: list[Optional[Tensor]] = [self._row, self._rowptr, self._col, self._value]
        cached = [self._rowcount, self._colptr, self._colcount, self._csr2csc, self._csc2csr]
        return given + cached

    def with_tensors(self, t: list[Optional[Tensor]]) -> "SparseStorage":
        sizes: tuple[Optional[int], Optional[int]] = (self.sparse_size(0), self.sparse_size(1))
        return SparseStorage(
            t[0], t[1], t[2], t[3], sizes, t[4], t[5], t[6], t[7], t[8], True, True
        )

    def copy(self) -> "SparseStorage":
        return self.with_tensors(self.tensors())

    def clone(self) -> "SparseStorage":
        clones: list[Optional[Tensor]] = []
        for tensor in self.tensors():
            clones.append(None if tensor is None else tensor.clone())
        return self.with_tensors(clones)

    def pin_memory(self) -> "SparseStorage":
        pinned: list[Optional[Tensor]] = []
        for tensor in self.tensors():
            pinned.append(None if tensor is None else tensor.pin_memory())
        return self.with_tensors(pinned)

    def is_pinned(self) -> bool:
        return all([t is None or t.is_pinned() for t in self.tensors()])  # noqa: C419

    @torch.jit.unused
    def share_memory_(self) -> "SparseStorage":
        for tensor in self.tensors():
            if tensor is not None:
                tensor.share_memory_()
        return self

    @torch.jit.unused
    def is_shared(self) -> bool:
        return all(tensor is None or tensor.is_shared() for tensor in self.tensors())

    def to_device(self, device: torch.device, non_blocking: bool = False) -> "SparseStorage":
        if device == self._col.device:
            return self
        moved: list[Optional[Tensor]] = []
        for tensor in self.tensors():
            moved.append(None if tensor is None else tensor.to(device, non_blocking=non_blocking))
        return self.with_tensors(moved)

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseStorage":
        return self.to_device(tensor.device, non_blocking)

    def cuda(self) -> "SparseStorage":
        return self.device_as(self._col[:0].cuda(), False)

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> "SparseStorage":
        value = self._value
        if value is None or value.dtype == dtype:
            return self
        return self.set_value(value.to(dtype, non_blocking=non_blocking), "coo")

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseStorage":
        return self.type(tensor.dtype, non_blocking)
