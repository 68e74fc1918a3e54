"""Arithmetic between two sparse matrices of one shape, and reductions of one."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit import ops
from nbkit.errors import bad_argument
from nbkit.sparse.matrix import Matrix, expect_compatible, expect_no_duplicates, summed
from nbkit.sparse.ordering import in_common
from nbkit.sparse.pattern import axis


def add(a: Matrix, b: Matrix) -> Matrix:
    _expect_alike(a, b)
    if a.is_diagonal and b.is_diagonal:
        return Matrix(a.pattern, a.values + b.values)
    positions = torch.cat([a.pattern.positions(), b.pattern.positions()])
    return summed(a.pattern, positions, torch.cat([a.values, b.values]))


def mul(a: Matrix, b: Matrix) -> Matrix:
    _expect_alike(a, b)
    if a.is_diagonal and b.is_diagonal:
        return Matrix(a.pattern, a.values * b.values)
    positions, in_a, in_b = _intersection("A * B", a, b)
    values = a.values.index_select(0, in_a) * b.values.index_select(0, in_b)
    return Matrix(a.pattern.at(positions), values)


def div(a: Matrix, b: Matrix) -> Matrix:
    _expect_alike(a, b)
    if a.is_diagonal and b.is_diagonal:
        return Matrix(a.pattern, a.values / b.values)
    positions, in_a, in_b = _intersection("A / B", a, b)
    if not len(positions) == a.nnz == b.nnz:
        raise bad_argument(
            "A / B needs two sparse matrices with the same sparsity.",
            "Give B exactly the entries that A has.",
        )
    partner = torch.empty_like(in_b).index_copy_(0, in_a, in_b)
    return Matrix(a.pattern, a.values / b.values.index_select(0, partner))


def _intersection(operation: str, a: Matrix, b: Matrix) -> tuple[Tensor, Tensor, Tensor]:
    """The positions that both have, ascending, and each matrix's entries there."""
    expect_no_duplicates(operation, a, b)
    positions = a.pattern.positions()
    in_a, in_b = in_common(positions, b.pattern.positions())
    return positions[in_a], in_a.to(a.device), in_b.to(a.device)


def _expect_alike(a: Matrix, b: Matrix) -> None:
    fit = a.shape == b.shape and a.values.dim() == b.values.dim()
    expect_compatible(a, b, fit, "Give two matrices of one shape")


def reduce(matrix: Matrix, how: str, dim: int | None) -> Tensor:
    """`how` is sum, mean, amin, amax or prod, over the stored entries only. A row or column
    without any gives 0. As in torch, amin and amax keep NaN, and ties share the gradient."""
    values, pattern = matrix.values, matrix.pattern
    if dim is None:
        whole: Tensor = getattr(values, how)(0)
        return whole
    if axis(dim) == 0:
        pattern = pattern.transposed()
    graph = pattern.graph()
    if how in ("sum", "mean") and values.is_floating_point():
        return ops.gspmm(graph, "copy_rhs", how, rhs=values)
    row = graph.key[1].long().view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    zeros = values.new_zeros(graph.num_dst, *values.shape[1:])
    return zeros.scatter_reduce(0, row, values, how, include_self=False)


def softmax(matrix: Matrix, dim: int) -> Matrix:
    norm_by = "dst" if axis(dim) == 1 else "src"
    return Matrix(matrix.pattern, ops.edge_softmax(matrix.pattern.graph(), matrix.values, norm_by))
