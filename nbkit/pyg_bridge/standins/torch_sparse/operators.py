"""`torch.ops.torch_sparse`, less the samplers: the Python that TorchScript code calls.

`reduce_rows` and `reduce_columns` are not among the compiled package's operators, because it calls
torch_scatter there.
"""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nbkit import ops
from nbkit.backends.families.scatter import expect_offsets
from nbkit.errors import bad_argument
from nbkit.graph import outside_transforms, unwrapped
from nbkit.ops.arguments import described, expect_one_of, shaped
from nbkit.ops.partition import metis
from nbkit.ops.walks import random_walks
from nbkit.pyg_bridge.standins import reductions, sums
from nbkit.pyg_bridge.standins.operators import Operators
from nbkit.sparse import products
from nbkit.sparse.matrix import Matrix
from nbkit.sparse.ordering import sorter
from nbkit.sparse.pattern import Compressed
from nbkit.sparse.spspmm import spspmm

_OPERATORS = Operators("torch_sparse")
_CSR = "Tensor rowptr, Tensor col, Tensor? value"
_CSC = "Tensor? colptr, Tensor? csr2csc"
_METIS = "int num_parts, bool recursive"
_REDUCTIONS = ("sum", "add", "mean", "min", "max")

_patterns = WeakIdKeyDictionary()  # for each live `col`, its last layout and pattern


@_OPERATORS.define("cuda_version() -> int")
def cuda_version() -> int:
    return -1


@_OPERATORS.define("ind2ptr(Tensor ind, int M) -> Tensor")
def _offsets(rows: Tensor, count: int) -> Tensor:
    ascending = rows.to(sorter(rows.device)).contiguous()
    every = torch.arange(count + 1, dtype=rows.dtype, device=ascending.device)
    return torch.searchsorted(ascending, every).to(rows.device)


@_OPERATORS.define("ptr2ind(Tensor ptr, int E) -> Tensor")
def _rows(offsets: Tensor, entries: int) -> Tensor:
    bounds = offsets.to(sorter(offsets.device))
    expect_offsets(bounds, entries)
    return torch.repeat_interleave(bounds.diff(), output_size=entries).to(offsets.device)


@_OPERATORS.define("non_diag_mask(Tensor row, Tensor col, int M, int N, int k) -> Tensor")
def _non_diag_mask(row: Tensor, col: Tensor, rows: int, columns: int, k: int) -> Tensor:
    """Which entries are the given ones, once the whole of diagonal k has been put among them."""
    first = max(-k, 0)
    length = max(min(rows, columns - k) - first, 0)
    passed = (row - first + (col > row + k)).clamp_(0, length)
    places = passed.add_(torch.arange(len(row), device=row.device))
    return row.new_zeros(len(row) + length, dtype=torch.bool).scatter_(0, places, col != row + k)


@_OPERATORS.define("reduce_rows(Tensor value, Tensor rowptr, str reduce) -> Tensor")
def _reduce_rows(value: Tensor, rowptr: Tensor, reduce: str) -> Tensor:
    expect_one_of("reduce", reduce, _REDUCTIONS)
    if reduce in ("min", "max"):
        return reductions.extreme_csr(reduce, value, rowptr, None)[0]
    return reductions.sum_csr(reduce, value, rowptr, None)


@_OPERATORS.define("reduce_columns(Tensor value, Tensor col, int N, str reduce) -> Tensor")
def _reduce_columns(value: Tensor, col: Tensor, count: int, reduce: str) -> Tensor:
    expect_one_of("reduce", reduce, _REDUCTIONS)
    if reduce in ("min", "max"):
        return reductions.extreme(reduce, value, col, 0, None, count)[0]
    return (sums.scatter_mean if reduce == "mean" else sums.scatter_sum)(value, col, 0, None, count)


@_OPERATORS.define(f"spmm_sum(Tensor? row, {_CSR}, {_CSC}, Tensor mat) -> Tensor")
def _spmm_sum(
    row: object, rowptr: Tensor, col: Tensor, value: Tensor | None, *rest: Tensor
) -> Tensor:
    return _spmm("sum", rowptr, col, value, rest[-1])


@_OPERATORS.define(
    f"spmm_mean(Tensor? row, {_CSR}, Tensor? rowcount, {_CSC}, Tensor mat) -> Tensor"
)
def _spmm_mean(
    row: object, rowptr: Tensor, col: Tensor, value: Tensor | None, *rest: Tensor
) -> Tensor:
    return _spmm("mean", rowptr, col, value, rest[-1])


def _spmm(reduce: str, rowptr: Tensor, col: Tensor, value: Tensor | None, mat: Tensor) -> Tensor:
    x = _by_column(mat, col, value)
    pattern = _pattern(rowptr, col, len(x))
    if not x.is_floating_point():
        out = reductions.sum_csr(reduce, _terms(pattern, value, x), rowptr, None)
    elif value is None:
        out = ops.gspmm(pattern.graph(), "copy_lhs", reduce, x)
    else:
        out = products.spmm(Matrix(pattern, value), x, reduce)
    return _like(mat, out)


def _spmm_extreme(
    reduce: str, rowptr: Tensor, col: Tensor, value: Tensor | None, mat: Tensor
) -> tuple[Tensor, Tensor]:
    """As in `segment_csr`, only a row without entries gives 0."""
    x = _by_column(mat, col, value)
    pattern = _pattern(rowptr, col, len(x))
    if not x.is_floating_point():
        best, winners = reductions.extreme_csr(reduce, _terms(pattern, value, x), rowptr, None)
    else:
        best, winners = products.spmm_extreme(pattern, value, x, reduce)
        unbeaten = x.new_full((len(best), 1), reductions.unbeatable(x.dtype, reduce))
        is_unbeaten = winners < 0
        best = torch.where(is_unbeaten, unbeaten.masked_fill_(rowptr.diff()[:, None] == 0, 0), best)
        winners = winners.long().masked_fill_(is_unbeaten, len(col))
    return _like(mat, best), _like(mat, winners)


def _by_column(mat: Tensor, col: Tensor, value: Tensor | None) -> Tensor:
    """`mat` is [..., columns, width]. Its leading axes become part of the width."""
    fits = value is None or (value.shape, value.dtype) == (col.shape, mat.dtype)
    if mat.dim() < 2 or mat.device != col.device or not fits:
        raise bad_argument(
            f"A sparse matrix on {col.device} cannot multiply {described(mat)}.",
            "Give it one number for each entry, and give a matrix of that dtype on its device.",
        )
    first = mat if mat.dim() == 2 else mat.movedim(-2, 0)
    return shaped(first, len(first), math.prod(first.shape[1:]))


def _like(mat: Tensor, by_row: Tensor) -> Tensor:
    if mat.dim() == 2:
        return by_row
    return by_row.view(len(by_row), *mat.shape[:-2], mat.shape[-1]).movedim(0, -2).contiguous()


def _terms(pattern: Compressed, value: Tensor | None, x: Tensor) -> Tensor:
    """A row for each entry. Integers take this route, because the kernels compute in float32."""
    gathered = x.index_select(0, pattern.graph().key[0])
    return gathered if value is None else gathered * value[:, None]


def _pattern(rowptr: Tensor, col: Tensor, columns: int) -> Compressed:
    """It stays with `col`, so that a GPU need not wait to find its sorted edges at each product."""
    rowptr, col = unwrapped(rowptr), unwrapped(col)
    layout = columns, [(each.data_ptr(), each.shape, each.stride()) for each in (rowptr, col)]
    known: tuple[object, Compressed] | None = _patterns.get(col)
    if known is None or known[0] != layout:
        with outside_transforms():
            aliases = rowptr.detach(), col.detach()  # `col` itself would keep its own entry alive
        known = _patterns[col] = layout, Compressed.sharing(0, *aliases, (len(rowptr) - 1, columns))
    return known[1]


@_OPERATORS.define(
    "spspmm_sum(Tensor rowptrA, Tensor colA, Tensor valueA, Tensor rowptrB, Tensor colB, "
    "Tensor valueB, int K) -> (Tensor, Tensor, Tensor)"
)
def _spspmm(
    rowptr_a: Tensor,
    col_a: Tensor,
    value_a: Tensor,
    rowptr_b: Tensor,
    col_b: Tensor,
    value_b: Tensor,
    columns: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """As in the compiled package, the product has no gradient."""
    a = Matrix(_pattern(rowptr_a, col_a, len(rowptr_b) - 1), value_a.detach())
    product = spspmm(a, Matrix(_pattern(rowptr_b, col_b, columns), value_b.detach()))
    return *product.pattern.compressed(0)[:2], product.values


@_OPERATORS.define(f"partition({_CSR}, {_METIS}) -> Tensor")
def _partition(
    rowptr: Tensor, col: Tensor, value: Tensor | None, parts: int, recursive: bool
) -> Tensor:
    return metis(rowptr, col, parts, None, value, recursive)


@_OPERATORS.define(f"partition2({_CSR}, Tensor? node_weight, {_METIS}) -> Tensor")
@_OPERATORS.define(f"mt_partition({_CSR}, Tensor? node_weight, {_METIS}, int workers) -> Tensor")
def _weighted_partition(
    rowptr: Tensor,
    col: Tensor,
    value: Tensor | None,
    node_weight: Tensor | None,
    parts: int,
    recursive: bool,
    workers: int = 1,
) -> Tensor:
    return metis(rowptr, col, parts, node_weight, value, recursive)


@_OPERATORS.define("random_walk(Tensor rowptr, Tensor col, Tensor start, int length) -> Tensor")
def _walks(rowptr: Tensor, col: Tensor, start: Tensor, length: int) -> Tensor:
    return random_walks(rowptr, col, start, length)[0]


for _how in ("min", "max"):
    _OPERATORS.define(f"spmm_{_how}({_CSR}, Tensor mat) -> (Tensor, Tensor)")(
        partial(_spmm_extreme, _how)
    )
