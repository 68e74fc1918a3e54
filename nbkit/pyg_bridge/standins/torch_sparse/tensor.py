"""SparseTensor, with the methods that TorchScript can call. `__init__.py` adds the others."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.storage import SparseStorage, picked


def are_equal(
    a: tuple[Tensor, Tensor, Optional[Tensor]], b: tuple[Tensor, Tensor, Optional[Tensor]]
) -> bool:
    """Whether two compressed layouts have the same offsets, indices and values."""
    first, second = a[2], b[2]
    if first is None or second is None:
        same_values = first is None and second is None
    else:
        same_values = torch.equal(first, second)
    return same_values and torch.equal(a[0], b[0]) and torch.equal(a[1], b[1])


def _sizes(mat: Tensor) -> tuple[Optional[int], Optional[int]]:
    return mat.size(0), mat.size(1)


class SparseTensor:
    """A sparse matrix whose entries hold a number, a tensor or, without `value`, an implied 1."""

    __module__ = "torch_sparse.tensor"

    def __init__(
        self,
        row: Optional[Tensor] = None,
        rowptr: Optional[Tensor] = None,
        col: Optional[Tensor] = None,
        value: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        self.storage = SparseStorage(
            row, rowptr, col, value, sparse_sizes, is_sorted=is_sorted, trust_data=trust_data
        )

    @classmethod
    def from_storage(cls, storage: SparseStorage) -> "SparseTensor":
        """It shares the tensors of `storage`, but setting its value leaves `storage` alone."""
        sizes: tuple[Optional[int], Optional[int]] = storage._sparse_sizes
        out = SparseTensor(
            storage._row, storage._rowptr, storage._col, storage._value, sizes, True, True
        )
        new = out.storage
        new._rowcount, new._colptr = storage._rowcount, storage._colptr
        new._colcount, new._csr2csc = storage._colcount, storage._csr2csc
        new._csc2csr = storage._csc2csr
        return out

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_attr: Optional[Tensor] = None,
        sparse_sizes: Optional[tuple[Optional[int], Optional[int]]] = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> "SparseTensor":
        row, col = edge_index[0], edge_index[1]
        return SparseTensor(row, None, col, edge_attr, sparse_sizes, is_sorted, trust_data)

    @classmethod
    def from_dense(cls, mat: Tensor, has_value: bool = True) -> "SparseTensor":
        places = ((mat != 0).flatten(2).any(2) if mat.dim() > 2 else mat).nonzero()
        row, col = places[:, 0], places[:, 1]
        value = mat[row, col] if has_value else None
        return SparseTensor(row, None, col, value, _sizes(mat), True, True)

    @classmethod
    def from_torch_sparse_coo_tensor(cls, mat: Tensor, has_value: bool = True) -> "SparseTensor":
        mat = mat.coalesce()
        index, value = mat.indices(), mat.values() if has_value else None
        return SparseTensor(index[0], None, index[1], value, _sizes(mat), True, True)

    @classmethod
    def from_torch_sparse_csr_tensor(cls, mat: Tensor, has_value: bool = True) -> "SparseTensor":
        rowptr, col = mat.crow_indices(), mat.col_indices()
        value = mat.values() if has_value else None
        return SparseTensor(None, rowptr, col, value, _sizes(mat), True, True)

    @classmethod
    def eye(
        cls,
        M: int,
        N: Optional[int] = None,
        has_value: bool = True,
        dtype: Optional[torch.dtype] = None,
        device: Optional[torch.device] = None,
        fill_cache: bool = False,
    ) -> "SparseTensor":
        columns = M if N is None else N
        along = torch.arange(min(M, columns), device=device)
        rowptr = torch.arange(M + 1, device=device).clamp_(max=columns)
        value = torch.ones(along.shape, dtype=dtype, device=device) if has_value else None
        sizes: tuple[Optional[int], Optional[int]] = (M, columns)
        out = SparseTensor(along, rowptr, along, value, sizes, True, True)
        return out.fill_cache_() if fill_cache else out

    def with_entries(
        self, row: Tensor, col: Tensor, value: Optional[Tensor], rows: int, columns: int
    ) -> "SparseTensor":
        """Another matrix, from entries that are known to be sorted and in range."""
        sizes: tuple[Optional[int], Optional[int]] = (rows, columns)
        return SparseTensor(row, None, col, value, sizes, True, True)

    # Layouts and values

    def coo(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        return self.storage.row(), self.storage.col(), self.storage.value()

    def csr(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        return self.storage.rowptr(), self.storage.col(), self.storage.value()

    def csc(self) -> tuple[Tensor, Tensor, Optional[Tensor]]:
        order = self.storage.csr2csc()
        row = self.storage.row().index_select(0, order)
        return self.storage.colptr(), row, picked(self.storage.value(), order)

    def has_value(self) -> bool:
        return self.storage.has_value()

    def value_or_ones(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        value = self.storage.value()
        if value is None:
            return torch.ones([self.nnz()], dtype=dtype, device=self.device())
        return value

    def set_value_(self, value: Optional[Tensor], layout: Optional[str] = None) -> "SparseTensor":
        self.storage.set_value_(value, layout)
        return self

    def set_value(self, value: Optional[Tensor], layout: Optional[str] = None) -> "SparseTensor":
        return self.from_storage(self.storage.set_value(value, layout))

    def fill_value_(self, fill_value: float, dtype: Optional[torch.dtype] = None) -> "SparseTensor":
        value = torch.full([self.nnz()], fill_value, dtype=dtype, device=self.device())
        return self.set_value_(value, "coo")

    def fill_value(self, fill_value: float, dtype: Optional[torch.dtype] = None) -> "SparseTensor":
        return self.copy().fill_value_(fill_value, dtype)

    def fill_cache_(self) -> "SparseTensor":
        self.storage.fill_cache_()
        return self

    def clear_cache_(self) -> "SparseTensor":
        self.storage.clear_cache_()
        return self

    def to_dense(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        """`dtype` is for a matrix without values, here and in the next three."""
        value = self.value_or_ones(dtype)
        dense = value.new_zeros(self.sizes())
        dense[self.storage.row(), self.storage.col()] = value
        return dense

    def to_torch_sparse_coo_tensor(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        index = torch.stack([self.storage.row(), self.storage.col()])
        return torch.sparse_coo_tensor(index, self.value_or_ones(dtype), self.sizes())

    def to_torch_sparse_csr_tensor(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        rowptr, col, _ = self.csr()
        return torch.sparse_csr_tensor(rowptr, col, self.value_or_ones(dtype), self.sizes())

    def to_torch_sparse_csc_tensor(self, dtype: Optional[torch.dtype] = None) -> Tensor:
        colptr, row, value = self.csc()
        value = self.value_or_ones(dtype) if value is None else value
        return torch.sparse_csc_tensor(colptr, row, value, self.sizes())

    # Sizes and structure

    def sparse_sizes(self) -> tuple[int, int]:
        return self.storage.sparse_sizes()

    def sparse_size(self, dim: int) -> int:
        return self.storage.sparse_size(dim)

    def sizes(self) -> list[int]:
        sizes, value = list(self.sparse_sizes()), self.storage.value()
        return sizes if value is None else sizes + list(value.shape[1:])

    def size(self, dim: int) -> int:
        return self.sizes()[dim]

    def dim(self) -> int:
        return len(self.sizes())

    def nnz(self) -> int:
        return self.storage.col().numel()

    def numel(self) -> int:
        value = self.storage.value()
        return self.nnz() if value is None else value.numel()

    def density(self) -> float:
        return self.nnz() / max(self.sparse_size(0) * self.sparse_size(1), 1)

    def sparsity(self) -> float:
        return 1 - self.density()

    def avg_row_length(self) -> float:
        return self.nnz() / self.sparse_size(0)

    def avg_col_length(self) -> float:
        return self.nnz() / self.sparse_size(1)

    def _distances(self) -> Tensor:
        return (self.storage.row() - self.storage.col()).abs()

    def bandwidth(self) -> int:
        return int(self._distances().max())

    def avg_bandwidth(self) -> float:
        return float(self._distances().float().mean())

    def bandwidth_proportion(self, bandwidth: int) -> float:
        return int((self._distances() <= bandwidth).sum()) / self.nnz()

    def sparse_resize(self, sparse_sizes: tuple[int, int]) -> "SparseTensor":
        return self.from_storage(self.storage.sparse_resize(sparse_sizes))

    def sparse_reshape(self, num_rows: int, num_cols: int) -> "SparseTensor":
        return self.from_storage(self.storage.sparse_reshape(num_rows, num_cols))

    def is_coalesced(self) -> bool:
        return self.storage.is_coalesced()

    def coalesce(self, reduce: str = "sum") -> "SparseTensor":
        return self.from_storage(self.storage.coalesce(reduce))

    def is_quadratic(self) -> bool:
        return self.sparse_size(0) == self.sparse_size(1)

    def is_symmetric(self) -> bool:
        return self.is_quadratic() and are_equal(self.csr(), self.csc())

    def to_symmetric(self, reduce: str = "sum") -> "SparseTensor":
        """Each entry joins its mirror image, so "sum" doubles the diagonal."""
        row, col, value = self.coo()
        size = max(self.sparse_size(0), self.sparse_size(1))
        sizes: tuple[Optional[int], Optional[int]] = (size, size)
        twice = None if value is None else torch.cat([value, value])
        row, col = torch.cat([row, col]), torch.cat([col, row])
        return SparseTensor(row, None, col, twice, sizes, False, True).coalesce(reduce)

    # Copies, gradients, devices and dtypes

    def copy(self) -> "SparseTensor":
        return self.from_storage(self.storage)

    def clone(self) -> "SparseTensor":
        return self.from_storage(self.storage.clone())

    def detach(self) -> "SparseTensor":
        value = self.storage.value()
        return self.set_value(None if value is None else value.detach(), "coo")

    def detach_(self) -> "SparseTensor":
        value = self.storage.value()
        if value is not None:
            value.detach_()
        return self

    def requires_grad(self) -> bool:
        value = self.storage.value()
        return value is not None and value.requires_grad

    def requires_grad_(
        self, requires_grad: bool = True, dtype: Optional[torch.dtype] = None
    ) -> "SparseTensor":
        if requires_grad or self.has_value():
            self.set_value_(self.value_or_ones(dtype).requires_grad_(requires_grad), "coo")
        return self

    def device(self) -> torch.device:
        return self.storage.col().device

    def is_cuda(self) -> bool:
        """True on any accelerator. Where it is false, PyG calls a product that only the CPU has."""
        return self.device().type != "cpu"

    def to_device(self, device: torch.device, non_blocking: bool = False) -> "SparseTensor":
        if device == self.device():
            return self
        return self.from_storage(self.storage.to_device(device, non_blocking))

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.to_device(tensor.device, non_blocking)

    def cpu(self) -> "SparseTensor":
        return self.to_device(torch.device("cpu"), False)

    def pin_memory(self) -> "SparseTensor":
        return self.from_storage(self.storage.pin_memory())

    def is_pinned(self) -> bool:
        return self.storage.is_pinned()

    def dtype(self) -> torch.dtype:
        value = self.storage.value()
        return torch.float32 if value is None else value.dtype

    def is_floating_point(self) -> bool:
        value = self.storage.value()
        return value is None or value.is_floating_point()

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> "SparseTensor":
        if not self.has_value() or dtype == self.dtype():
            return self
        return self.from_storage(self.storage.type(dtype, non_blocking))

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> "SparseTensor":
        return self.type(tensor.dtype, non_blocking)

    def half(self) -> "SparseTensor":
        return self.type(torch.float16, False)

    def bfloat16(self) -> "SparseTensor":
        return self.type(torch.bfloat16, False)

    def double(self) -> "SparseTensor":
        return self.type(torch.float64, False)

    def byte(self) -> "SparseTensor":
        return self.type(torch.uint8, False)

    def char(self) -> "SparseTensor":
        return self.type(torch.int8, False)

    def short(self) -> "SparseTensor":
        return self.type(torch.int16, False)

    def long(self) -> "SparseTensor":
        return self.type(torch.int64, False)

    # These come last, because they hide the built-in types from later annotations.

    def bool(self) -> "SparseTensor":
        return self.type(torch.bool, False)

    def int(self) -> "SparseTensor":
        return self.type(torch.int32, False)

    def float(self) -> "SparseTensor":
        return self.type(torch.float32, False)
