"""Matrix products: sparse by dense, dense by dense at a sparse pattern, and sparse by sparse.

In DGL's batched forms the batch is the last axis. To `nbkit.ops` it is the heads, in the middle.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit import ops
from nbkit.backends.reference import widened
from nbkit.errors import bad_argument
from nbkit.ops.transforms import is_tracing
from nbkit.sparse.matrix import (
    Matrix,
    described,
    expect_compatible,
    expect_no_duplicates,
)
from nbkit.sparse.pattern import Compressed, Diagonal, Pattern


def spmm(matrix: Matrix, x: Tensor) -> Tensor:
    (rows, columns), values = matrix.shape(), matrix.values
    batch = values.shape[1:]
    if x.shape[:1] != (columns,) or x.shape[2:] != batch:
        raise bad_argument(
            f"spmm cannot multiply {described(matrix)} by {list(x.shape)}.",
            "It takes [n, m] with [m] or [m, k], and [n, m, b] with [m, k, b].",
        )
    if matrix.is_diag() and values.dtype is x.dtype:
        out = x[: matrix.nnz()] * (values if x.dim() == 1 else values.unsqueeze(1))
        return _padded(out, rows)
    graph = matrix.pattern.graph()
    if not batch:
        return ops.gspmm(graph, "mul", "sum", x, values)
    out = ops.gspmm(graph, "mul", "sum", x.transpose(1, 2), values.unsqueeze(2))
    return out.transpose(1, 2).contiguous()


def sddmm(matrix: Matrix, left: Tensor, right: Tensor) -> Matrix:
    given, values = (list(left.shape), list(right.shape)), matrix.values
    left = left.unsqueeze(1) if left.dim() == 1 else left
    right = right.unsqueeze(0) if right.dim() == 1 else right
    batch, (rows, columns) = left.shape[2:], matrix.shape()
    fit = left.dim() in (2, 3) and (len(left), *right.shape) == (
        rows,
        left.shape[1],
        columns,
        *batch,
    )
    if not fit or values.shape[1:] not in ((), batch):
        raise bad_argument(
            f"sddmm cannot multiply {given[0]} by {given[1]} at {described(matrix)}.",
            "At [n, m] it takes [n] with [m], or [n, k] with [k, m]. At [n, m] or [n, m, b] it "
            "takes [n, k, b] with [k, m, b].",
        )
    graph = matrix.pattern.graph()
    dots = ops.gsddmm(graph, "dot", left.movedim(1, -1), right.movedim(0, -1), "v", "u").squeeze(-1)
    return Matrix(
        matrix.pattern, dots * (values.unsqueeze(1) if values.dim() < dots.dim() else values)
    )


def spspmm(a: Matrix, b: Matrix) -> Matrix:
    (rows, inner), (other, columns) = a.shape(), b.shape()
    fit = inner == other and a.values.dim() == b.values.dim() == 1
    expect_compatible(a, b, fit, "Give [n, m] and [m, p] with scalar values, of one")
    expect_no_duplicates("A @ B", a, b)
    if a.is_diag() and b.is_diag():
        common, pattern = min(rows, inner, columns), Diagonal((rows, columns), a.device())
        return Matrix(pattern, _padded(a.values[:common] * b.values[:common], pattern.nnz))
    if a.is_diag() and rows == inner:
        return Matrix(b.pattern, b.values * a.values.index_select(0, b.pattern.graph().key[1]))
    if b.is_diag() and inner == columns:
        return Matrix(a.pattern, a.values * b.values.index_select(0, a.pattern.graph().key[0]))
    if is_tracing():
        raise bad_argument(
            "A tracer cannot record the product of two sparse matrices.",
            "Multiply them before tracing.",
        )
    # SciPy drops the entries that cancel, so the pattern comes from a product in which none can.
    reached = _on_host(a.pattern, None) @ _on_host(b.pattern, None)
    reached.sort_indices()
    parts = (torch.from_numpy(part) for part in (reached.indptr, reached.indices))
    indptr, indices = (part.to(a.device(), a.pattern.idtype) for part in parts)
    product = Compressed(0, indptr, indices, (rows, columns))
    return Matrix(product, _ProductAt.apply(a.values, b.values, a.pattern, b.pattern, product))


class _ProductAt(torch.autograd.Function):
    """The values of A @ B at the entries of a third pattern. So are both of its gradients."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, *patterns: Pattern) -> Tensor:
        ctx.patterns = left, right, wanted = patterns
        ctx.save_for_backward(a, b)
        if wanted.nnz == 0:
            return a.new_zeros(0)
        product = _on_host(left, a) @ _on_host(right, b)
        product.sort_indices()  # so that each entry is found by bisection
        row, column = (each.cpu().numpy().copy() for each in wanted.coordinates())
        return torch.from_numpy(np.asarray(product[row, column])[0]).to(a)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), (left, right, product) = ctx.saved_tensors, ctx.patterns
        da = db = None
        if ctx.needs_input_grad[0]:
            da = _ProductAt.apply(g, b, product, right.transposed(), left)
        if ctx.needs_input_grad[1]:
            db = _ProductAt.apply(a, g, left.transposed(), product, right)
        return da, db, None, None, None


def _on_host(pattern: Pattern, values: Tensor | None) -> sp.csr_matrix:
    """Without values, a matrix of True."""
    row, column = (each.cpu().numpy() for each in pattern.coordinates())
    if values is None:
        return sp.csr_matrix((np.ones(pattern.nnz, bool), (row, column)), pattern.shape)
    dtype = widened(values.dtype) if values.is_floating_point() else values.dtype
    return sp.csr_matrix((values.detach().to("cpu", dtype).numpy(), (row, column)), pattern.shape)


def _padded(data: Tensor, rows: int) -> Tensor:
    return (
        data
        if len(data) == rows
        else F.pad(data, [0, 0] * (data.dim() - 1) + [0, rows - len(data)])
    )
