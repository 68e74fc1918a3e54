"""The operators of message passing: DGL's arguments and broadcasting, brought to the one shape of
the primitives in `primitives.py`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from nbkit.backends.families.aggregate import REDUCERS
from nbkit.errors import bad_argument
from nbkit.graph import Graph
from nbkit.ops.arguments import (
    TARGETS,
    described,
    expect_graph,
    expect_one_of,
    features,
    operand,
    same_dtype,
    shaped,
)
from nbkit.ops.graph_cache import graph_of_segments, snapshot
from nbkit.ops.primitives import aggregate, combine, degrees, softmax
from nbkit.ops.registration import Edges, Handle
from nbkit.ops.transforms import is_tracing

_ARITHMETIC = ("add", "sub", "mul", "div", "copy_lhs", "copy_rhs")


def gspmm(
    graph: Graph, op: str, reduce: str, lhs: Tensor | None = None, rhs: Tensor | None = None
) -> Tensor:
    """For each destination node, reduce op(lhs[source], rhs[edge]) over its incoming edges.

    op is add, sub, mul, div, copy_lhs or copy_rhs, and reduce is sum, mean, max or min. The axes
    after the first broadcast. A node with no edge gets 0, or -inf from max and inf from min.
    """
    expect_one_of("op", op, _ARITHMETIC)
    expect_one_of("reduce", reduce, REDUCERS)
    expect_graph(graph)
    if graph.num_edges == 0:
        reduce = "sum"  # as in DGL, a graph with no edges at all gives zeros
    if op in ("copy_lhs", "copy_rhs"):
        at = "u" if op == "copy_lhs" else "e"
        x = operand(graph, op[5:], lhs if at == "u" else rhs, at)
        out = aggregate(graph, "v", "copy", reduce, _one_head(x), at)
        return out.view(graph.num_dst, *x.shape[1:])

    x, w = same_dtype(operand(graph, "lhs", lhs, "u"), operand(graph, "rhs", rhs, "e"))
    x, w, shape = _broadcast(x, w)
    # The axes along which w varies become the heads, so w is never expanded.
    varying = [axis for axis in range(1, w.dim()) if w.shape[axis] != 1]
    order = [0, *varying, *(axis for axis in range(1, w.dim()) if axis not in varying)]
    in_order = order == list(range(len(order)))
    x = _expanded(x, shape) if in_order else _expanded(x, shape).permute(order)
    heads, width = math.prod(w.shape[1:]), math.prod(x.shape[1 + len(varying) :])
    flat, w = shaped(x, graph.num_src, heads, width), shaped(w, graph.num_edges, heads)
    out = aggregate(graph, "v", op, reduce, flat, "u", w)
    out = out.view(graph.num_dst, *x.shape[1:])
    if in_order:
        return out
    return out.permute([order.index(axis) for axis in range(len(order))]).contiguous()


def gsddmm(
    graph: Graph,
    op: str,
    lhs: Tensor | None = None,
    rhs: Tensor | None = None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """For each edge, op(lhs, rhs), each read at its source ("u"), itself ("e") or its
    destination ("v").

    op is add, sub, mul, div, dot, copy_lhs or copy_rhs. The axes after the first broadcast; dot
    sums over the last and keeps it with a length of 1.
    """
    expect_one_of("op", op, (*_ARITHMETIC, "dot"))
    expect_one_of("lhs_target", lhs_target, tuple(TARGETS))
    expect_one_of("rhs_target", rhs_target, tuple(TARGETS))
    expect_graph(graph)
    if op in ("copy_lhs", "copy_rhs"):
        data, at = (lhs, lhs_target) if op == "copy_lhs" else (rhs, rhs_target)
        a = operand(graph, op[5:], data, at)
        return combine(graph, "copy", _one_head(a), at).view(graph.num_edges, *a.shape[1:])

    a, b = same_dtype(
        operand(graph, "lhs", lhs, lhs_target), operand(graph, "rhs", rhs, rhs_target)
    )
    a, b, shape = _broadcast(a, b)
    if op == "dot" and shape and a.shape[-1] != b.shape[-1]:
        raise bad_argument(
            f"dot needs last axes of one length, not {a.shape[-1]} and {b.shape[-1]}.",
            "Use mul to broadcast along the last axis.",
        )
    heads, width = math.prod(shape[:-1]), math.prod(shape[-1:])
    a = shaped(_expanded(a, shape), a.shape[0], heads, width)
    b = shaped(_expanded(b, shape), b.shape[0], heads, width)
    out = combine(graph, op, a, lhs_target, b, rhs_target)
    return out.view(graph.num_edges, *([*shape[:-1], 1] if op == "dot" and shape else shape))


def edge_softmax(graph: Graph, logits: Tensor, norm_by: str = "dst") -> Tensor:
    """The softmax of `logits` over each node's incoming edges, or with "src" its outgoing ones."""
    expect_one_of("norm_by", norm_by, ("dst", "src"))
    expect_graph(graph)
    logits = operand(graph, "logits", logits, "e")
    flat = shaped(logits, graph.num_edges, math.prod(logits.shape[1:]))
    return softmax(flat, graph, "v" if norm_by == "dst" else "u").view(logits.shape)


def segment_reduce(lengths: Tensor, values: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the first lengths[0] rows of `values`, then the next lengths[1], and so on.

    reduce is sum, mean, max or min. An empty segment gives 0.
    """
    expect_one_of("reduce", reduce, REDUCERS)
    values = features("values", values)
    integers = isinstance(lengths, Tensor) and lengths.dtype in (torch.int32, torch.int64)
    if (
        not integers
        or lengths.dim() != 1
        or not (lengths.is_cpu or lengths.device == values.device)
    ):
        raise bad_argument(
            f"lengths is {described(lengths)}.",
            "Give a vector of int32 or int64 on the CPU, or where the values are.",
        )
    segments = _segments(lengths, values.shape[0], values.device)
    extreme = reduce in ("max", "min")
    if extreme and values.shape[0] == 0:
        reduce = "sum"
    out = aggregate(segments, "v", "copy", reduce, _one_head(values), "e")
    if extreme:
        out = out.masked_fill((degrees(segments, "v") == 0)[:, None, None], 0)
    return out.view(lengths.shape[0], *values.shape[1:])


def _segments(lengths: Tensor, rows: int, device: torch.device) -> Edges:
    if is_tracing():  # the backward pass reads a copy, which nobody else can write to
        return Handle(lengths.to(device, copy=True), 1, lengths.shape[0], rows)
    return graph_of_segments(snapshot(lengths), rows, device)


def _expanded(data: Tensor, shape: list[int]) -> Tensor:
    return data if list(data.shape[1:]) == shape else data.expand(-1, *shape)


def _one_head(data: Tensor) -> Tensor:
    if data.dim() == 2:
        return data.unsqueeze(1)
    rows, *others = data.shape
    return data.reshape(rows, 1, math.prod(others))


def _broadcast(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """Both with their later axes aligned to the right, and the shape that those broadcast to."""
    given, axes = (a.shape, b.shape), max(a.dim(), b.dim())
    if a.dim() != b.dim():
        a = a.reshape(a.shape[0], *[1] * (axes - a.dim()), *a.shape[1:])
        b = b.reshape(b.shape[0], *[1] * (axes - b.dim()), *b.shape[1:])
    shape = []
    for m, n in zip(a.shape[1:], b.shape[1:]):
        if m != n and m != 1 and n != 1:
            raise bad_argument(
                f"lhs {list(given[0])} and rhs {list(given[1])} do not broadcast.",
                "After the first, axes pair up from the right and must be equal or 1. One weight "
                "for each head of [nodes, heads, width] is [edges, heads, 1].",
            )
        shape.append(n if m == 1 else m)
    return a, b, shape
