"""A sparse matrix: a pattern and its values."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.sparse import selection
from nbkit.sparse.pattern import Diagonal, Pattern


class Matrix:
    """Entry i of `pattern` holds values[i], a number or a vector."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        if values.shape[:1] != (pattern.nnz,) or values.device != pattern.device:
            raise bad_argument(
                f"The values have the shape {list(values.shape)} and are on {values.device}.",
                f"Give one for each of the {pattern.nnz:,} entries, on {pattern.device}.",
            )
        self.pattern, self.values = pattern, values
        self.shape, self.nnz, self.device = pattern.shape, pattern.nnz, pattern.device
        self.is_diagonal = isinstance(pattern, Diagonal)

    def transposed(self) -> Matrix:
        return Matrix(self.pattern.transposed(), self.values)

    def coalesced(self) -> Matrix:
        return summed(self.pattern, self.pattern.positions(), self.values)

    def index_select(self, dim: int, ids: Tensor) -> Matrix:
        return self.part(*selection.lines(self.pattern, dim, ids))

    def sliced(self, dim: int, start: int, stop: int) -> Matrix:
        size = self.shape[dim]
        if not 0 <= start <= stop <= size:
            raise bad_argument(
                f"The slice {start}:{stop} does not fit dim {dim}.", f"Keep it within 0:{size}."
            )
        return self.index_select(dim, torch.arange(start, stop, device=self.pattern.sorter))

    def sample(self, dim: int, fanout: int, ids: Tensor, replace: bool, weighted: bool) -> Matrix:
        lines, entries = selection.lines(self.pattern, dim, ids)
        chosen = self.part(lines, entries)
        weights = chosen.values if weighted else None
        return chosen.part(*selection.sample(lines, fanout, replace, weights))

    def part(self, pattern: Pattern, entries: Tensor) -> Matrix:
        return Matrix(pattern, self.values.index_select(0, entries))


def summed(like: Pattern, positions: Tensor, values: Tensor) -> Matrix:
    """A matrix in row-major order, in which the values at one position are added up."""
    distinct, entry = positions.unique(return_inverse=True)
    zeros = values.new_zeros(len(distinct), *values.shape[1:])
    return Matrix(like.at(distinct), zeros.index_add(0, entry.to(like.device), values))


def expect_compatible(a: Matrix, b: Matrix, shapes_fit: bool, remedy: str) -> None:
    if not shapes_fit or a.values.dtype is not b.values.dtype or a.device != b.device:
        raise bad_argument(
            f"{described(a)} does not fit {described(b)}.", f"{remedy}, dtype and device."
        )


def expect_no_duplicates(operation: str, *matrices: Matrix) -> None:
    if any(each.pattern.has_duplicate() for each in matrices):
        raise bad_argument(
            f"{operation} does not take a sparse matrix with duplicate indices.",
            "Call A = A.coalesce() first.",
        )


def described(matrix: Matrix) -> str:
    shape = [*matrix.shape, *matrix.values.shape[1:]]
    return f"sparse {matrix.values.dtype} {shape} on {matrix.device}"
