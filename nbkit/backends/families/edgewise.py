"""A value for each edge: the family under `gsddmm` and `edge_softmax`."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import ROWS, structure
from nbkit.backends.cases import SHAPES, Inputs
from nbkit.backends.families.aggregate import OPS, Aggregation
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.library import Library, rows_of
from nbkit.backends.reference import APPLY, gather, slices, widened
from nbkit.graph import Graph, Rows

CombineArgs = structure(
    "CombineArgs",
    ("a_index b_index out_index a b out", c_void_p),
    ("count heads width op", c_int64),
)
SoftmaxArgs = structure("SoftmaxArgs", ("rows", ROWS), ("logits out", c_void_p), ("heads", c_int64))


class Edgewise(Backend):
    """Features are [rows, heads, width]. The arithmetic is float32 or wider."""

    family = "edgewise"

    def combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None = None, b_at: str = "e"
    ) -> Tensor:
        """out[e] = op(a[e's row at `a_at`], b[e's row at `b_at`]); dot leaves a width of 1."""
        if op not in OPS or (b is None) != (op == "copy"):
            raise ValueError(f"cannot combine with {op}")
        self._expect_here("the graph", graph.device)
        a = self._features("a", a, graph.count(a_at), None, None)
        if b is not None:
            b = self._features("b", b, graph.count(b_at), *a.shape[1:])
        out = a.new_empty(graph.num_edges, a.shape[1], 1 if op == "dot" else a.shape[2])
        if out.numel() and a.numel():
            if library := self.library_for("combine"):
                _launch_combine(library, graph, op, a, a_at, b, b_at, out)
            else:
                self._combine(graph, op, a, a_at, b, b_at, out)
        else:
            out.zero_()
        return out

    def softmax(self, rows: Rows, logits: Tensor) -> Tensor:
        """The softmax of [edges, heads] over each row's edges."""
        self._expect_here("the graph", rows.device)
        logits = self._features("logits", logits, rows.counts["e"], None)
        out = torch.empty_like(logits)
        if out.numel():
            if library := self.library_for("softmax"):
                _launch_softmax(library, rows, logits, out)
            else:
                self._softmax(rows, logits, out)
        return out

    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None:
        for part in slices(graph.num_edges, a):
            values = gather(a, graph.index(a_at), part)
            if b is not None:
                values = APPLY[op](values, gather(b, graph.index(b_at), part))
            out[part] = values

    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None:
        wide = self._aggregation(widened(self.dtype))
        values = logits.to(wide.dtype)[:, :, None]
        owners = torch.empty_like(rows.index("e"))
        owners.index_copy_(0, rows.index("e").long(), rows.index(rows.end))
        highest, _ = wide.aggregate(rows, "copy", "max", values, "e")
        values = (values - highest.index_select(0, owners)).exp_()
        total, _ = wide.aggregate(rows, "copy", "sum", values, "e")
        out.copy_(values.div_(total.index_select(0, owners))[:, :, 0])

    def _aggregation(self, dtype: torch.dtype) -> Aggregation:
        return Aggregation(self.device, dtype)

    @staticmethod
    def suite() -> Suite:
        return Suite(Edgewise, [softmax_cases, dot_cases, elementwise_cases], SHAPES)


def _launch_combine(
    library: Library,
    graph: Graph,
    op: str,
    a: Tensor,
    a_at: str,
    b: Tensor | None,
    b_at: str,
    out: Tensor,
) -> None:
    order: Graph | Rows = graph
    if op == "dot" and b is not None and "e" not in (a_at, b_at):
        # It reads much and writes little, so the edges that share a row of b go together.
        if a_at in graph.sorted_by:
            a, a_at, b, b_at = b, b_at, a, a_at
        order = graph if b_at in graph.sorted_by else graph.rows(b_at)
    p = library.address
    args = CombineArgs(
        a_index=p(order.index(a_at)),
        b_index=p(order.index(b_at)),
        out_index=p(order.index("e")),
        a=p(a),
        b=p(b),
        out=p(out),
        count=graph.num_edges,
        heads=a.shape[1],
        width=a.shape[2],
        op=OPS.index(op),
    )
    library.call("nb_combine", args)


def _launch_softmax(library: Library, rows: Rows, logits: Tensor, out: Tensor) -> None:
    p = library.address
    args = SoftmaxArgs(
        rows=rows_of(library, rows), logits=p(logits), out=p(out), heads=logits.shape[1]
    )
    library.call("nb_softmax", args)


def softmax_cases(backend: Edgewise, inputs: Inputs, heads: int, width: int) -> Answers:
    rows = inputs.graph.rows("v")
    yield "edge_softmax", backend.softmax(rows, inputs.features("e", heads))
    yield "edge_softmax of large logits", backend.softmax(rows, inputs.features("e", width) * 32)


def dot_cases(backend: Edgewise, inputs: Inputs, heads: int, width: int) -> Answers:
    x = inputs.features("u", heads, width)
    for at in ("v", "e"):
        y = inputs.features(at, heads, width)
        yield f"u_dot_{at}", backend.combine(inputs.graph, "dot", x, "u", y, at)


def elementwise_cases(backend: Edgewise, inputs: Inputs, heads: int, width: int) -> Answers:
    x = inputs.features("u", heads, width)
    yield "copy_u", backend.combine(inputs.graph, "copy", x, "u")
    for op, at in (("add", "v"), ("sub", "e"), ("mul", "v"), ("div", "e")):
        y = inputs.features(at, heads, width)
        yield f"u_{op}_{at}", backend.combine(inputs.graph, op, x, "u", y, at)
