"""The class that `dgl.sparse.SparseMatrix` wraps. Its methods are those that DGL's Python calls."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.sparse import selection
from nbkit.sparse.pattern import Compressed, Compression, Coo, Diagonal, Pattern


class Matrix:
    """Entry i of `pattern` holds values[i], a number or a vector."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        if values.shape[:1] != (pattern.nnz,) or values.device != pattern.device:
            raise bad_argument(
                f"The values have the shape {list(values.shape)} and are on {values.device}.",
                f"Give one for each of the {pattern.nnz:,} entries, on {pattern.device}.",
            )
        self.pattern, self.values = pattern, values

    def val(self) -> Tensor:
        return self.values

    def nnz(self) -> int:
        return self.pattern.nnz

    def device(self) -> torch.device:
        return self.pattern.device

    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def indices(self) -> Tensor:
        return self.pattern.indices()

    def coo(self) -> tuple[Tensor, Tensor]:
        indices = self.pattern.indices()
        return indices[0], indices[1]

    def csr(self) -> Compression:
        return self.pattern.compressed(0)

    def csc(self) -> Compression:
        return self.pattern.compressed(1)

    def is_diag(self) -> bool:
        return isinstance(self.pattern, Diagonal)

    def has_duplicate(self) -> bool:
        return self.pattern.has_duplicate()

    def transpose(self) -> Matrix:
        return Matrix(self.pattern.transposed(), self.values)

    def coalesce(self) -> Matrix:
        return summed(self.pattern, self.pattern.positions(), self.values)

    def index_select(self, dim: int, ids: Tensor) -> Matrix:
        return self._part(*selection.lines(self.pattern, dim, ids))

    def range_select(self, dim: int, start: int, stop: int | None) -> Matrix:
        size = self.pattern.shape[dim]
        stop = size if stop is None else stop
        if not 0 <= start <= stop <= size:
            raise bad_argument(
                f"The slice {start}:{stop} does not fit dim {dim}.", f"Keep it within 0:{size}."
            )
        return self.index_select(dim, torch.arange(start, stop, device=self.pattern.sorter))

    def sample(self, dim: int, fanout: int, ids: Tensor, replace: bool, bias: bool) -> Matrix:
        lines, entries = selection.lines(self.pattern, dim, ids)
        chosen = self._part(lines, entries)
        return chosen._part(
            *selection.sample(lines, fanout, replace, chosen.values if bias else None)
        )

    def _part(self, pattern: Pattern, entries: Tensor) -> Matrix:
        return Matrix(pattern, self.values.index_select(0, entries))


def summed(like: Pattern, positions: Tensor, values: Tensor) -> Matrix:
    """A matrix in row-major order, in which the values at one position are added up."""
    distinct, entry = positions.unique(return_inverse=True)
    zeros = values.new_zeros(len(distinct), *values.shape[1:])
    return Matrix(like.at(distinct), zeros.index_add(0, entry.to(like.device), values))


def from_coo(indices: Tensor, values: Tensor, shape: Sequence[int]) -> Matrix:
    return Matrix(Coo(indices, shape), values)


def from_csr(indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[int]) -> Matrix:
    return Matrix(Compressed(0, indptr, indices, shape), values)


def from_csc(indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[int]) -> Matrix:
    return Matrix(Compressed(1, indptr, indices, shape), values)


def from_diag(values: Tensor, shape: Sequence[int]) -> Matrix:
    return Matrix(Diagonal(shape, values.device), values)


def val_like(matrix: Matrix, values: Tensor) -> Matrix:
    return Matrix(matrix.pattern, values)


def compact(matrix: Matrix, dim: int, leading: Tensor | None) -> tuple[Matrix, Tensor]:
    pattern, kept = selection.compact(matrix.pattern, dim, leading)
    return Matrix(pattern, matrix.values), kept


def expect_compatible(a: Matrix, b: Matrix, shapes_fit: bool, remedy: str) -> None:
    if not shapes_fit or a.values.dtype is not b.values.dtype or a.device() != b.device():
        raise bad_argument(
            f"{described(a)} does not fit {described(b)}.", f"{remedy}, dtype and device."
        )


def expect_no_duplicates(operation: str, *matrices: Matrix) -> None:
    if any(each.has_duplicate() for each in matrices):
        raise bad_argument(
            f"{operation} does not take a sparse matrix with duplicate indices.",
            "Call A = A.coalesce() first.",
        )


def described(matrix: Matrix) -> str:
    shape = [*matrix.shape(), *matrix.values.shape[1:]]
    return f"sparse {matrix.values.dtype} {shape} on {matrix.device()}"
