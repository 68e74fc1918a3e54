"""The product of two sparse matrices, C = A @ B. SciPy computes it on the CPU.

C[i, j] is the sum of the terms A[i, k] * B[k, j]. Its gradients are sums over the same terms, taken
a slice at a time, so they need time linear in the terms and memory linear in the three matrices.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.backends.reference import widened
from nbkit.errors import bad_argument
from nbkit.ops.transforms import is_tracing
from nbkit.sparse.indices import Indices
from nbkit.sparse.matrix import Matrix, expect_compatible
from nbkit.sparse.pattern import Compressed, Diagonal, Pattern
from nbkit.sparse.products import padded

TERMS_AT_ONCE = 2**18

_A, _B, _C = range(3)
Entries = NDArray[np.int64]


def spspmm(a: Matrix, b: Matrix) -> Matrix:
    (rows, inner), (other, columns) = a.shape, b.shape
    fit = inner == other and a.values.dim() == b.values.dim() == 1
    expect_compatible(a, b, fit, "Give [n, m] and [m, p] with scalar values, of one")
    if a.is_diagonal and b.is_diagonal:
        common, pattern = min(rows, inner, columns), Diagonal.on((rows, columns), a.device)
        return Matrix(pattern, padded(a.values[:common] * b.values[:common], pattern.nnz))
    if a.is_diagonal and rows == inner:
        return Matrix(b.pattern, b.values * a.values.index_select(0, b.pattern.graph().key[1]))
    if b.is_diagonal and inner == columns:
        return Matrix(a.pattern, a.values * b.values.index_select(0, a.pattern.graph().key[0]))
    if is_tracing():
        raise bad_argument(
            "A tracer cannot record the product of two sparse matrices.",
            "Multiply them before tracing.",
        )
    terms = _Terms(a.pattern, b.pattern)
    parts = (torch.from_numpy(part) for part in (terms.product.indptr, terms.product.indices))
    indices = Indices.private(*(part.to(a.device, a.pattern.idtype) for part in parts))
    return Matrix(Compressed(indices, (rows, columns)), _Sums.apply(a.values, b.values, terms, _C))


class _Terms:
    """A term joins one entry of each of A, B and C."""

    def __init__(self, a: Pattern, b: Pattern) -> None:
        self._shapes = a.shape, b.shape
        self._coordinates = [[each.cpu().numpy() for each in p.coordinates()] for p in (a, b)]
        # SciPy drops the entries that cancel, so the pattern comes from a product where none can.
        self.product = self._multiplied(np.ones(a.nnz, bool), np.ones(b.nnz, bool))
        self._counts = a.nnz, b.nnz, self.product.nnz

    def sums(self, first: NDArray[Any], second: NDArray[Any], into: int) -> NDArray[Any]:
        """For each entry of matrix `into`, the sum over its terms of the other two's values."""
        if into == _C:
            found = self._multiplied(first, second)
            if found.nnz == self.product.nnz:
                return np.asarray(found.data)
            out = np.zeros(self.product.nnz, first.dtype)
            out[np.searchsorted(_positions(self.product), _positions(found))] = found.data
            return out
        total = torch.from_numpy(np.zeros(self._counts[into], first.dtype))
        for entries in self._slices():
            wanted = entries.pop(into)
            products = first[entries[0]] * second[entries[1]]
            total.index_add_(0, torch.from_numpy(wanted), torch.from_numpy(products))
        return total.numpy()

    def _multiplied(self, *values: NDArray[Any]) -> sp.csr_matrix:
        parts = zip(values, self._coordinates, self._shapes)
        a, b = (sp.csr_matrix((data, tuple(where)), shape) for data, where, shape in parts)
        product = a @ b
        product.sort_indices()
        return product

    def _slices(self) -> Iterator[list[Entries]]:
        """The entries of A, B and C, for a limited number of terms at a time."""
        (a_row, a_column), (b_row, b_column) = self._coordinates
        inner, columns = self._shapes[_B]
        a_order, b_order = (np.argsort(row, kind="stable") for row in (a_row, b_row))
        b_lengths = np.bincount(b_row, minlength=inner)
        b_starts, positions = b_lengths.cumsum() - b_lengths, _positions(self.product)
        slice_of_entry = b_lengths[a_column[a_order]].cumsum() // TERMS_AT_ONCE
        for entries in np.split(a_order, np.flatnonzero(np.diff(slice_of_entry)) + 1):
            lengths, starts = b_lengths[a_column[entries]], b_starts[a_column[entries]]
            in_a = entries.repeat(lengths)
            slots = (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(len(in_a))
            in_b = b_order[slots]
            yield [in_a, in_b, np.searchsorted(positions, a_row[in_a] * columns + b_column[in_b])]


class _Sums(torch.autograd.Function):
    """The values of C from those of A and B, or the gradient of either from the other and C's."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, terms: _Terms, into: int) -> Tensor:
        ctx.terms, ctx.into = terms, into
        ctx.save_for_backward(first, second)
        dtype = widened(first.dtype) if first.is_floating_point() else first.dtype
        on_host = [each.detach().to("cpu", dtype).numpy() for each in (first, second)]
        return torch.from_numpy(terms.sums(on_host[0], on_host[1], into)).to(first)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        given = [matrix for matrix in (_A, _B, _C) if matrix != ctx.into]
        values = {ctx.into: g, **dict(zip(given, ctx.saved_tensors))}

        def gradient(matrix: int) -> Any:
            others = [values[other] for other in (_A, _B, _C) if other != matrix]
            return _Sums.apply(*others, ctx.terms, matrix)

        needed = zip(given, ctx.needs_input_grad)
        return (
            *(gradient(matrix) if is_needed else None for matrix, is_needed in needed),
            None,
            None,
        )


def _positions(matrix: sp.csr_matrix) -> Entries:
    rows = np.arange(matrix.shape[0], dtype=np.int64).repeat(np.diff(matrix.indptr))
    return np.asarray(rows * matrix.shape[1] + matrix.indices)
