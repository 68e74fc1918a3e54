"""Products with dense matrices: sparse by dense, and dense by dense at a sparse pattern."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor

from nbkit import ops
from nbkit.ops.primitives import extreme
from nbkit.sparse.matrix import Matrix
from nbkit.sparse.pattern import Pattern


def spmm(matrix: Matrix, x: Tensor, reduce: str = "sum") -> Tensor:
    """x is [columns, ...]. Values of [nnz, heads] take an x of [columns, heads, width]."""
    values = matrix.values if matrix.values.dim() == 1 else matrix.values.unsqueeze(-1)
    if matrix.is_diagonal and values.dtype is x.dtype and reduce == "sum":
        scales = values.reshape(*values.shape, *[1] * (x.dim() - values.dim()))
        return padded(x[: matrix.nnz] * scales, matrix.shape[0])
    return ops.gspmm(matrix.pattern.graph(), "mul", reduce, x, values)


def spmm_extreme(
    pattern: Pattern, values: Tensor | None, x: Tensor, reduce: str
) -> tuple[Tensor, Tensor]:
    """The max or min over each row's entries of x[column], times the entry's value if there are
    values, and the entry that gave each result or -1. x is [columns, width]."""
    op, weights = ("copy", None) if values is None else ("mul", values[:, None])
    best, winners = extreme(pattern.graph(), "v", op, reduce, x[:, None], "u", weights)
    return best[:, 0], winners[:, 0]


def sddmm(matrix: Matrix, by_row: Tensor, by_column: Tensor) -> Matrix:
    """Entry (i, j) times the dot product of by_row[i] and by_column[j], over their last axis."""
    dots = ops.gsddmm(matrix.pattern.graph(), "dot", by_row, by_column, "v", "u").squeeze(-1)
    values = matrix.values.unsqueeze(1) if matrix.values.dim() < dots.dim() else matrix.values
    return Matrix(matrix.pattern, dots * values)


def padded(data: Tensor, rows: int) -> Tensor:
    if len(data) == rows:
        return data
    return F.pad(data, [0, 0] * (data.dim() - 1) + [0, rows - len(data)])
