"""The operators' primitives on a compiled library, which holds one family of them."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.library import Library
from nbkit.backends.operators import OPS, REDUCERS, Operators
from nbkit.graph import Graph, Rows


class NativeOperators(Operators):
    def __init__(self, library: Library, dtype: torch.dtype) -> None:
        super().__init__(library.device, dtype)
        self.library, self.name = library, library.name

    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None:
        arrays = self.library.pointers(rows.index(at), x, w, out, winners)
        how = OPS.index(op), REDUCERS.index(reduce)
        self.library.call("nb_aggregate", *self._rows(rows), *arrays, *x.shape[1:], *how)

    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None:
        order: Graph | Rows = graph
        if op == "dot" and b is not None and "e" not in (a_at, b_at):
            # It reads much and writes little, so the edges that share a row of b go together.
            if a_at in graph.sorted_by:
                a, a_at, b, b_at = b, b_at, a, a_at
            order = graph if b_at in graph.sorted_by else graph.rows(b_at)
        arrays = self.library.pointers(*map(order.index, (a_at, b_at, "e")), a, b, out)
        self.library.call("nb_combine", *arrays, graph.num_edges, *a.shape[1:], OPS.index(op))

    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None:
        arrays = self.library.pointers(logits, out)
        self.library.call("nb_softmax", *self._rows(rows), *arrays, logits.shape[1])

    def _rows(self, rows: Rows) -> tuple[int, ...]:
        schedule, heavy_rows = rows.schedule if self.library.scheduled else (None, 0)
        arrays = self.library.pointers(rows.offsets, rows.index("e"), schedule)
        return *arrays, rows.count, heavy_rows
