"""`dgl.sparse` on any torch and any device.

Its Python layer is DGL's own, from the wheel. That calls 19 functions and one class of a library
which exists only for the CPU and torch up to 2.2.1. `nbkit.sparse` stands in for the library.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import dgl
import torch
from torch import Tensor

from nbkit.dgl_bridge.graphs import structure
from nbkit.graph import Graph
from nbkit.hooks.patches import Patches
from nbkit.sparse import elementwise, matrix, products
from nbkit.sparse.pattern import Coo, axis

PATCHES = Patches("Build the adjacency matrix from the graph's cached edges.")

_FUNCTIONS: list[Callable[..., object]] = [
    *(matrix.from_coo, matrix.from_csr, matrix.from_csc, matrix.from_diag),
    *(matrix.val_like, matrix.compact, products.spmm, products.sddmm, products.spspmm),
    *(elementwise.spsp_add, elementwise.spsp_mul, elementwise.spsp_div),
    *(elementwise.reduce, elementwise.softmax),
]
_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul)


def supply(module: ModuleType) -> None:
    """Complete `dgl.sparse`, once its Python has run."""
    library = vars(torch.ops.dgl_sparse)
    library.update({function.__name__: function for function in _FUNCTIONS})
    for how in elementwise.REDUCERS:
        library[how] = lambda matrix, dim, how=how: elementwise.reduce(matrix, how, dim)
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


@structure.cached
def _reversed(index: Any) -> Graph:
    graph = structure.graph_of(index)
    return Graph(graph.key[1], graph.key[0], graph.num_dst, graph.num_src)


@PATCHES.around(dgl.DGLGraph, "adj")
def _adj(usual: Any, graph: Any, etype: Any = None, eweight_name: str | None = None) -> Any:
    """DGL's own would sort the edges anew, and cannot read a homogeneous graph's weights."""
    from dgl.sparse import SparseMatrix

    relation = graph.to_canonical_etype(etype)
    edges = _reversed(structure.relation(graph._graph, graph.get_etype_id(relation)))
    pattern = Coo.of_graph(edges, graph.idtype)
    if eweight_name is None:
        values = torch.ones(pattern.nnz, device=pattern.device)
    else:
        values = graph.edges[relation].data[eweight_name]
    return SparseMatrix(matrix.Matrix(pattern, values))
