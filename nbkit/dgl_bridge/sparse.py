"""What `g.adj()` returns where `dgl.sparse` has no library for this torch or this device."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import dgl
import torch
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.patches import PATCHES
from nbkit.dgl_bridge.uncovered import refusal
from nbkit.graph import Graph

_UNCOVERED = (
    *("coalesce", "compact", "has_duplicate", "index_select", "is_diag", "neg", "range_select"),
    *("reduce", "sample", "smax", "smean", "smin", "softmax", "sprod", "sum"),
    *(f"__{name}__" for name in ("add", "sub", "mul", "rmul", "truediv", "pow", "neg")),
)


class SparseMatrix:
    """Entry i is val[i], at (row[i], col[i]). It can be read, moved and multiplied."""

    def __init__(self, row: Tensor, col: Tensor, val: Tensor, shape: tuple[int, int]) -> None:
        self.row, self.col, self.val, self.shape = row, col, val, shape
        self.nnz, self.dtype, self.device = len(val), val.dtype, val.device

    def coo(self) -> tuple[Tensor, Tensor]:
        return self.row, self.col

    def indices(self) -> Tensor:
        return torch.stack(self.coo())

    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        """The offsets of the rows, the columns, and where each entry is in `val`."""
        rows = self._towards_rows.rows("v")
        parts = rows.offsets, rows.index("u"), rows.index("e")
        offsets, columns, places = (part.to(self.row.dtype, copy=True) for part in parts)
        return offsets, columns, places

    def csc(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.T.csr()

    def transpose(self) -> SparseMatrix:
        return self.T

    t = transpose

    @cached_property
    def T(self) -> SparseMatrix:
        return SparseMatrix(self.col, self.row, self.val, (self.shape[1], self.shape[0]))

    def to_dense(self) -> Tensor:
        dense = self.val.new_zeros(*self.shape, *self.val.shape[1:])
        return dense.index_put((self.row.long(), self.col.long()), self.val)

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> SparseMatrix:
        row, col = self.row.to(device), self.col.to(device)
        return SparseMatrix(row, col, self.val.to(device, dtype), self.shape)

    def cpu(self) -> SparseMatrix:
        return self.to("cpu")

    def cuda(self) -> SparseMatrix:
        return self.to("cuda")

    def __matmul__(self, dense: Tensor) -> Tensor:
        if not isinstance(dense, Tensor):
            raise refusal("dgl.sparse", "the product of two sparse matrices")
        return ops.gspmm(self._towards_rows, "mul", "sum", dense, self.val)

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self.shape}, nnz={self.nnz}, device='{self.device}')"

    @cached_property
    def _towards_rows(self) -> Graph:
        return Graph(self.col, self.row, self.shape[1], self.shape[0])


def _refusing(method: str) -> Any:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise refusal("dgl.sparse", f"SparseMatrix.{method}")

    return refuse


for _method in _UNCOVERED:
    setattr(SparseMatrix, _method, _refusing(_method))


@PATCHES.around(dgl.DGLGraph, "adj")
def _adj(usual: Any, graph: Any, etype: Any = None, eweight_name: str | None = None) -> Any:
    from dgl import sparse

    if sparse.SparseMatrix is not SparseMatrix and graph.device.type == "cpu":
        return usual(graph, etype, eweight_name)
    relation = graph.to_canonical_etype(etype)
    src, dst = graph.edges(etype=relation)
    if eweight_name is None:
        values = torch.ones(len(src), device=graph.device)
    else:
        values = graph.edges[relation].data[eweight_name]
    shape = graph.num_src_nodes(relation[0]), graph.num_dst_nodes(relation[2])
    return SparseMatrix(src, dst, values, shape)
