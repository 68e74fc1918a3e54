"""The three primitives of message passing, on [rows, heads, width], which other operators use too.

Each one's derivatives are written in the same primitives, so they have derivatives in turn. No
gradient holds an edges-by-features tensor that is not itself an input's gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Optional

import torch
from torch import Tensor

from nbkit.backends import chooser
from nbkit.backends.families.aggregate import Extreme, Sum
from nbkit.backends.families.edgewise import Edgewise
from nbkit.backends.reference import widened
from nbkit.graph import Graph
from nbkit.ops.registration import Edges, alias, operator
from nbkit.ops.transforms import is_transformed

Gradients = tuple[Optional[Tensor], ...]


def aggregate(
    edges: Edges, into: str, op: str, reduce: str, x: Tensor, at: str, w: Tensor | None = None
) -> Tensor:
    """For each node at `into`, reduce op(x, w) over its edges. w is [edges, heads]."""
    if reduce in ("sum", "mean"):
        return _sum(x, w, edges, into, op, reduce, at)
    return _extreme(x, w, edges, into, op, reduce, at, False)[0]


def extreme(
    edges: Edges, into: str, op: str, reduce: str, x: Tensor, at: str, w: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `aggregate` for max or min, with the int32 id of the edge that gave each result, or -1."""
    return _extreme(x, w, edges, into, op, reduce, at, True)


def combine(
    edges: Edges, op: str, a: Tensor, a_at: str, b: Tensor | None = None, b_at: str = "e"
) -> Tensor:
    """For each edge, op(a, b)."""
    return _combine(a, b, edges, "mul" if op == "dot" and a.shape[2] == 1 else op, a_at, b_at)


def degrees(edges: Edges, end: str) -> Tensor:
    return edges.rows(end).degrees if isinstance(edges, Graph) else _degrees(edges, end)


class _Sum:
    @staticmethod
    def compute(
        x: Tensor, w: Tensor | None, graph: Graph, into: str, op: str, reduce: str, at: str
    ) -> Tensor:
        backend = chooser.backend_for(x.device, Sum, x.dtype)
        return backend.aggregate(graph.rows(into), op, reduce, x, at, w, False)[0]

    @staticmethod
    def shapes(x: Tensor, w: Tensor | None, edges: Edges, into: str, *_: str) -> Tensor:
        return x.new_empty(edges.count(into), *x.shape[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        x, w, ctx.edges, ctx.into, ctx.op, ctx.reduce, ctx.at = inputs
        scaled = ctx.op in ("mul", "div")
        ctx.save_for_backward(x if scaled and w.requires_grad else None, w if scaled else None)

    @staticmethod
    def jvp(ctx: Any, x: Tensor, w: Tensor, out: Tensor, dx: Tensor, dw: Tensor) -> Tensor:
        def run(op: str, x: Tensor, w: Tensor) -> Tensor:
            return aggregate(ctx.edges, ctx.into, op, ctx.reduce, x, ctx.at, w)

        if ctx.op not in ("mul", "div"):
            return run(ctx.op, dx, dw)
        return run(ctx.op, dx, w) + run("mul", x, dw if ctx.op == "mul" else -dw / w / w)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        edges, into, op, at = ctx.edges, ctx.into, ctx.op, ctx.at
        x, w = ctx.saved_tensors
        if ctx.reduce == "mean":
            counts = degrees(edges, into).clamp(min=1).to(widened(g.dtype))
            g = (g / counts[:, None, None]).to(g.dtype)
        dx = dw = None
        if ctx.needs_input_grad[0]:
            scaling = "copy" if w is None else op
            if at != "e":
                dx = aggregate(edges, at, scaling, "sum", g, into, w)
            else:
                each = None if w is None else w.unsqueeze(2).expand(-1, -1, g.shape[2])
                dx = combine(edges, scaling, g, into, each)
        if op != "copy" and ctx.needs_input_grad[1]:
            if w is None:
                total = g.sum(2, keepdim=True)
                dw = combine(edges, "copy", total if op == "add" else -total, into).squeeze(2)
            else:
                dw = combine(edges, "dot", x, at, g, into).squeeze(2)
                dw = dw if op == "mul" else -dw / w / w
        return dx, dw, None, None, None, None, None


class _Extreme:
    """Each result's winning edge takes its whole gradient. x is at "u", or with copy at "e"."""

    is_told_of_derivatives = True

    @staticmethod
    def compute(
        x: Tensor,
        w: Tensor | None,
        graph: Graph,
        into: str,
        op: str,
        reduce: str,
        at: str,
        with_winners: bool,
    ) -> tuple[Tensor, Tensor | None]:
        backend = chooser.backend_for(x.device, Extreme, x.dtype)
        return backend.aggregate(graph.rows(into), op, reduce, x, at, w, with_winners)

    @staticmethod
    def shapes(
        x: Tensor, w: Tensor | None, edges: Edges, into: str, *rest: Any
    ) -> tuple[Tensor, Tensor | None]:
        out, with_winners = _Sum.shapes(x, w, edges, into), rest[-1]
        return out, torch.empty_like(out, dtype=torch.int32) if with_winners else None

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> None:
        x, w, ctx.edges, _, ctx.op, _, ctx.at, _ = inputs
        ctx.sources, scaled = x.shape[0], ctx.op in ("mul", "div")
        ctx.set_materialize_grads(False)  # or the winners would be given zeros
        ctx.save_for_backward(x if scaled else None, w if scaled else None, outputs[1])

    @staticmethod
    def jvp(
        ctx: Any, x: Tensor, w: Tensor, _: Tensor, winners: Tensor, dx: Tensor, dw: Tensor
    ) -> tuple[Tensor, None]:
        source, edge = _winning_rows(ctx, winners)
        dx = _picked(torch.zeros_like(x) if dx is None else dx, source, 0)
        if edge is None:
            return dx, None
        dw = _picked(torch.zeros_like(w) if dw is None else dw, edge, 0)
        if ctx.op in ("add", "sub"):
            return dx + dw if ctx.op == "add" else dx - dw, None
        x, w = _picked(x, source, 0), _picked(w, edge, 1)
        return dx * w + x * dw if ctx.op == "mul" else (dx - x * dw / w) / w, None

    @staticmethod
    def backward(ctx: Any, g: Tensor | None, _: None) -> Gradients:
        if g is None:
            return (None,) * 8
        x, w, winners = ctx.saved_tensors
        op, (source, edge) = ctx.op, _winning_rows(ctx, winners)
        by_x = by_w = g.to(widened(g.dtype))
        if op == "sub":
            by_w = -by_w
        elif op in ("mul", "div") and edge is not None:
            weight = _picked(w, edge, 1)
            by_w = by_w * _picked(x, source, 0)
            by_x = by_x * weight if op == "mul" else by_x / weight
            by_w = by_w if op == "mul" else -by_w / weight / weight
        dx = dw = None
        if ctx.needs_input_grad[0]:
            dx = _scattered(by_x, source, ctx.sources).to(g.dtype)
        if edge is not None and ctx.needs_input_grad[1]:
            dw = _scattered(_by_head(by_w), _by_head(edge), ctx.edges.num_edges).to(g.dtype)
        return dx, dw, None, None, None, None, None, None


def _winning_rows(ctx: Any, winners: Tensor) -> tuple[Tensor, Tensor | None]:
    """Each result's row of x and of w. Without a winner (-1), it is a spare row past the end."""
    edges, sources = ctx.edges, ctx.sources
    edge = None
    if ctx.op != "copy" or ctx.at == "e":
        edge = winners.long().masked_fill_(winners < 0, edges.num_edges)
        if ctx.at == "e":
            return edge, None
    return _with_spare(edges.key[0].long(), sources)[winners], edge


def _picked(data: Tensor, rows: Tensor, spare: int) -> Tensor:
    data = _with_spare(data, spare)
    if data.dim() == 3:
        return data.gather(0, rows)
    count, heads, width = rows.shape
    return data.gather(0, _by_head(rows)).reshape(count, width, heads).transpose(1, 2)


def _scattered(values: Tensor, rows: Tensor, count: int) -> Tensor:
    zeros = values.new_zeros(count + 1, *values.shape[1:])
    add = zeros.scatter_add if is_transformed() else zeros.scatter_add_  # vmap may batch only rows
    return add(0, rows, values)[:-1]


def _by_head(results: Tensor) -> Tensor:
    count, heads, width = results.shape
    return results.transpose(1, 2).reshape(count * width, heads)


def _with_spare(rows: Tensor, value: int) -> Tensor:
    return torch.cat([rows, rows.new_full((1, *rows.shape[1:]), value)])


class _Combine:
    @staticmethod
    def compute(a: Tensor, b: Tensor | None, graph: Graph, op: str, a_at: str, b_at: str) -> Tensor:
        backend = chooser.backend_for(a.device, Edgewise, a.dtype)
        return backend.combine(graph, op, a, a_at, b, b_at)

    @staticmethod
    def shapes(a: Tensor, b: Tensor | None, edges: Edges, op: str, *_: str) -> Tensor:
        return a.new_empty(edges.num_edges, a.shape[1], 1 if op == "dot" else a.shape[2])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        a, b, ctx.edges, ctx.op, ctx.a_at, ctx.b_at = inputs
        scaled = ctx.op in ("mul", "div", "dot")
        ctx.save_for_backward(a if scaled else None, b if scaled else None)

    @staticmethod
    def jvp(ctx: Any, a: Tensor, b: Tensor, out: Tensor, da: Tensor, db: Tensor) -> Tensor:
        def run(op: str, a: Tensor, b: Tensor, a_at: str = ctx.a_at) -> Tensor:
            return combine(ctx.edges, op, a, a_at, b, ctx.b_at)

        if ctx.op == "div":
            return run("div", da, b) - run("div", run("mul", out, db, "e"), b, "e")
        if ctx.op in ("mul", "dot"):
            return run(ctx.op, da, b) + run(ctx.op, a, db)
        return run(ctx.op, da, db)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        edges, op, a_at, b_at = ctx.edges, ctx.op, ctx.a_at, ctx.b_at
        a, b = ctx.saved_tensors
        da = db = None
        if op == "div" and b_at != "e":  # a node without edges has no gradient, even if it holds 0
            b = b.masked_fill((degrees(edges, b_at) == 0).view(-1, 1, 1), 1)
        if ctx.needs_input_grad[0]:
            da = _pull(edges, g, a_at, b.reciprocal() if op == "div" else b, b_at)
        if op != "copy" and ctx.needs_input_grad[1]:
            db = _pull(edges, g, b_at, a, a_at)
            if op == "sub":
                db = -db
            elif op == "div":
                db = -db / b / b
        return da, db, None, None, None, None


def _pull(edges: Edges, g: Tensor, to: str, factor: Tensor | None, at: str) -> Tensor:
    """For each row at `to`, the sum over its edges of g * factor. g may have a width of 1."""
    if factor is None:
        return g if to == "e" else aggregate(edges, to, "copy", "sum", g, "e")
    if to == "e":
        return combine(edges, "mul", factor, at, g.expand(-1, -1, factor.shape[2]))
    if g.shape[2] == 1:
        return aggregate(edges, to, "mul", "sum", factor, at, g.squeeze(2))
    heads = g.shape[1] * g.shape[2]
    factor, weights = factor.reshape(factor.shape[0], heads, 1), g.reshape(g.shape[0], heads)
    flat = aggregate(edges, to, "mul", "sum", factor, at, weights)
    return flat.view(flat.shape[0], *g.shape[1:])


class _Softmax:
    @staticmethod
    def compute(logits: Tensor, graph: Graph, end: str) -> Tensor:
        backend = chooser.backend_for(logits.device, Edgewise, logits.dtype)
        return backend.softmax(graph.rows(end), logits)

    @staticmethod
    def shapes(logits: Tensor, edges: Edges, end: str) -> Tensor:
        return logits.new_empty(logits.shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        _, ctx.edges, ctx.end = inputs
        ctx.save_for_backward(out)

    @staticmethod
    def jvp(ctx: Any, logits: Tensor, out: Tensor, tangent: Tensor) -> Tensor:
        return _times_jacobian(ctx, out, tangent)  # it is symmetric

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Gradients:
        return _times_jacobian(ctx, ctx.saved_tensors[0], g), None, None


def _times_jacobian(ctx: Any, out: Tensor, g: Tensor) -> Tensor:
    edges, end, g = ctx.edges, ctx.end, g.unsqueeze(2)
    expected = aggregate(edges, end, "mul", "sum", g, "e", out)
    return out * combine(edges, "sub", g, "e", expected, end).squeeze(2)


class _Degrees:
    @staticmethod
    def compute(graph: Graph, end: str) -> Tensor:
        return graph.rows(end).degrees.clone()

    @staticmethod
    def shapes(edges: Edges, end: str) -> Tensor:
        return torch.empty(edges.count(end), dtype=torch.int64, device="meta")


_AGGREGATE = "Tensor x, Tensor? w, Graph graph, str into, str op, str reduce, str at"
_sum: Callable[..., Tensor] = operator(f"aggregate_sum({_AGGREGATE}) -> Tensor", _Sum)
_extreme: Callable[..., tuple[Tensor, Tensor]] = operator(
    f"aggregate_extreme({_AGGREGATE}, bool with_winners) -> (Tensor, Tensor)", _Extreme
)
_combine: Callable[..., Tensor] = operator(
    "edge_combine(Tensor a, Tensor? b, Graph graph, str op, str a_at, str b_at) -> Tensor", _Combine
)
softmax: Callable[..., Tensor] = operator(
    "edge_softmax(Tensor logits, Graph graph, str end) -> Tensor", _Softmax
)
_degrees: Callable[..., Tensor] = operator("degrees(Graph graph, str end) -> Tensor", _Degrees)

# Traces that nbkit 0.1 saved name these. None reads the second output of the first.
alias(
    "aggregate(Graph graph, str into, str op, str reduce, Tensor x, str at, Tensor? w, "
    "bool winners) -> (Tensor, Tensor)",
    lambda edges, *inputs: (aggregate(edges, *inputs[:-1]), edges.key.new_empty(0)),
)
alias("combine(Graph graph, str op, Tensor a, str a_at, Tensor? b, str b_at) -> Tensor", combine)
alias(
    "softmax(Graph graph, str end, Tensor x) -> Tensor",
    lambda edges, end, x: softmax(x, edges, end),
)
