"""`dgl.sparse` on any torch and any device.

Its Python layer is DGL's own, from the wheel. That calls 19 functions and one class of a library
which exists only for the CPU and torch up to 2.2.1. `nbkit.sparse` does the library's work,
and this file gives it DGL's names, argument orders and refusals.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import dgl
import torch
from torch import Tensor

from nbkit.dgl_bridge.graphs import structure
from nbkit.errors import bad_argument
from nbkit.hooks.patches import Patches
from nbkit.ops.graph_cache import Snapshot, cached
from nbkit.sparse import elementwise, products, selection
from nbkit.sparse.indices import Indices
from nbkit.sparse.matrix import Matrix, described, expect_no_duplicates
from nbkit.sparse.pattern import Compressed, Compression, Coo, Diagonal, axis
from nbkit.sparse.spspmm import spspmm

PATCHES = Patches("Build the adjacency matrix from the graph's cached edges.")

_REDUCERS = {"sum": "sum", "smean": "mean", "smin": "amin", "smax": "amax", "sprod": "prod"}
_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul)


class LibraryMatrix:
    """What a `dgl.sparse.SparseMatrix` wraps. Its methods are those that DGL's Python calls."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.pattern = matrix, matrix.pattern

    def val(self) -> Tensor:
        return self.matrix.values

    def nnz(self) -> int:
        return self.pattern.nnz

    def device(self) -> torch.device:
        return self.pattern.device

    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    def indices(self) -> Tensor:
        return self.pattern.coo()

    def coo(self) -> tuple[Tensor, Tensor]:
        indices = self.pattern.coo()
        return indices[0], indices[1]

    def csr(self) -> Compression:
        return self.pattern.compressed(0)

    def csc(self) -> Compression:
        return self.pattern.compressed(1)

    def is_diag(self) -> bool:
        return self.matrix.is_diagonal

    def has_duplicate(self) -> bool:
        return self.pattern.has_duplicate()

    def transpose(self) -> LibraryMatrix:
        return LibraryMatrix(self.matrix.transposed())

    def coalesce(self) -> LibraryMatrix:
        return LibraryMatrix(self.matrix.coalesced())

    def index_select(self, dim: int, ids: Tensor) -> LibraryMatrix:
        return LibraryMatrix(self.matrix.index_select(dim, ids))

    def range_select(self, dim: int, start: int, stop: int | None) -> LibraryMatrix:
        stop = self.pattern.shape[dim] if stop is None else stop
        return LibraryMatrix(self.matrix.sliced(dim, start, stop))

    def sample(
        self, dim: int, fanout: int, ids: Tensor, replace: bool, bias: bool
    ) -> LibraryMatrix:
        return LibraryMatrix(self.matrix.sample(dim, fanout, ids, replace, bias))


def _compact(matrix: Matrix, dim: int, leading: Tensor | None) -> tuple[LibraryMatrix, Tensor]:
    pattern, kept = selection.compact(matrix.pattern, dim, leading)
    return LibraryMatrix(Matrix(pattern, matrix.values)), kept


def _from_compressed(
    dim: int, indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[int]
) -> Matrix:
    return Matrix(Compressed.sharing(dim, indptr, indices, shape), values)


def _reduce(matrix: Matrix, how: str, dim: int | None) -> Tensor:
    if how not in _REDUCERS:
        raise bad_argument(f"rtype cannot be {how!r}.", f"Use one of {', '.join(_REDUCERS)}.")
    return elementwise.reduce(matrix, _REDUCERS[how], dim)


# In DGL's batched products the batch is the last axis. `nbkit.sparse` has it as heads, before that.


def _spmm(matrix: Matrix, x: Tensor) -> Tensor:
    batch = matrix.values.shape[1:]
    if x.shape[:1] != (matrix.shape[1],) or x.shape[2:] != batch:
        raise bad_argument(
            f"spmm cannot multiply {described(matrix)} by {list(x.shape)}.",
            "It takes [n, m] with [m] or [m, k], and [n, m, b] with [m, k, b].",
        )
    if not batch:
        return products.spmm(matrix, x)
    return products.spmm(matrix, x.movedim(1, -1)).movedim(-1, 1).contiguous()


def _sddmm(matrix: Matrix, left: Tensor, right: Tensor) -> Matrix:
    given = list(left.shape), list(right.shape)
    left = left.unsqueeze(1) if left.dim() == 1 else left
    right = right.unsqueeze(0) if right.dim() == 1 else right
    batch, (rows, columns) = left.shape[2:], matrix.shape
    fit = (
        left.dim() in (2, 3)
        and len(left) == rows
        and right.shape == (left.shape[1], columns, *batch)
    )
    if not fit or matrix.values.shape[1:] not in ((), batch):
        raise bad_argument(
            f"sddmm cannot multiply {given[0]} by {given[1]} at {described(matrix)}.",
            "At [n, m] it takes [n] with [m], or [n, k] with [k, m]. At [n, m] or [n, m, b] it "
            "takes [n, k, b] with [k, m, b].",
        )
    return products.sddmm(matrix, left.movedim(1, -1), right.movedim(0, -1))


def _spspmm(a: Matrix, b: Matrix) -> Matrix:
    expect_no_duplicates("A @ B", a, b)
    return spspmm(a, b)


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "from_coo": lambda indices, values, shape: Matrix(Coo.sharing(indices, shape), values),
    "from_csr": lambda *arguments: _from_compressed(0, *arguments),
    "from_csc": lambda *arguments: _from_compressed(1, *arguments),
    "from_diag": lambda values, shape: Matrix(Diagonal.on(shape, values.device), values),
    "val_like": lambda matrix, values: Matrix(matrix.pattern, values),
    "compact": _compact,
    "spmm": _spmm,
    "sddmm": _sddmm,
    "spspmm": _spspmm,
    "spsp_add": elementwise.add,
    "spsp_mul": elementwise.mul,
    "spsp_div": elementwise.div,
    "softmax": elementwise.softmax,
    "reduce": _reduce,
    **{how: lambda matrix, dim, how=how: _reduce(matrix, how, dim) for how in _REDUCERS},
}


def _on_library_matrices(function: Callable[..., object]) -> Callable[..., object]:
    def run(*arguments: object) -> object:
        result = function(*(a.matrix if isinstance(a, LibraryMatrix) else a for a in arguments))
        return LibraryMatrix(result) if isinstance(result, Matrix) else result

    return run


def supply(module: ModuleType) -> None:
    """Complete `dgl.sparse`, once its Python has run."""
    library = vars(torch.ops.dgl_sparse)
    library.update({name: _on_library_matrices(each) for name, each in _FUNCTIONS.items()})
    if hasattr(module.SparseMatrix, "sample"):  # DGL 1.1.3 lacks it
        _sample.__doc__ = module.SparseMatrix.sample.__doc__
        module.SparseMatrix.sample = _sample
    module.SparseMatrix.__torch_function__ = classmethod(_torch_function)


def _sample(
    self: Any,
    dim: int,
    fanout: int,
    ids: Tensor | None = None,
    replace: bool = False,
    bias: bool = False,
) -> Any:
    # DGL's default for ids runs one past the last row.
    ids = torch.arange(self.shape[axis(dim)], device=self.device) if ids is None else ids
    return type(self)(self.c_sparse_matrix.sample(dim, fanout, ids, replace, bias))


def _torch_function(
    cls: type, function: object, types: object, args: Any = (), kwargs: object = None
) -> Any:
    """Before DGL 1.0, `g.adj()` was a torch tensor, and programs multiplied it as one."""
    if function in _PRODUCTS and len(args) == 2 and isinstance(args[0], cls) and not kwargs:
        return operator.matmul(*args)
    return NotImplemented


@cached
def _entries(index: Any) -> Snapshot:
    return Snapshot(structure.graph_of(index).key.to(getattr(torch, index.dtype)))


@PATCHES.around(dgl.DGLGraph, "adj")
def _adj(usual: Any, graph: Any, etype: Any = None, eweight_name: str | None = None) -> Any:
    """DGL's own would sort the edges anew, and cannot read a homogeneous graph's weights."""
    from dgl.sparse import SparseMatrix

    relation = graph.to_canonical_etype(etype)
    index = structure.relation(graph._graph, graph.get_etype_id(relation))
    edges = structure.graph_of(index)
    pattern = Coo(Indices.of_snapshot(_entries(index)), (edges.num_src, edges.num_dst))
    if eweight_name is None:
        values = torch.ones(pattern.nnz, device=pattern.device)
    else:
        values = graph.edges[relation].data[eweight_name]
    return SparseMatrix(LibraryMatrix(Matrix(pattern, values)))
