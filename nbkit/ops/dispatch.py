"""Run a primitive on the right back end, at once or from inside `torch.compile`.

A compiled program holds only tensors and numbers, so there a graph travels as its key and its
sizes, through operators registered with `torch.library`. Eager code skips that detour.
"""

from __future__ import annotations

from typing import Any, Union

import torch
from torch import Tensor

from nbkit.backends import chooser
from nbkit.graph import Graph, graph_of
from nbkit.ops.segments import Segments, graph_of_lengths

Edges = Union[Graph, Segments]

_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def aggregate(
    edges: Edges,
    into: str,
    op: str,
    reduce: str,
    x: Tensor,
    at: str,
    w: Tensor | None,
    with_winners: bool,
) -> tuple[Tensor, Tensor]:
    """Backend.aggregate, with an empty tensor for no winners."""
    result: tuple[Tensor, Tensor] = _run(
        "aggregate", edges, into, op, reduce, x, at, w, with_winners
    )
    return result


def combine(edges: Edges, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str) -> Tensor:
    result: Tensor = _run("combine", edges, op, a, a_at, b, b_at)
    return result


def softmax(edges: Edges, end: str, logits: Tensor) -> Tensor:
    result: Tensor = _run("softmax", edges, end, logits)
    return result


def degrees(edges: Edges, end: str) -> Tensor:
    result: Tensor = _run("degrees", edges, end)
    return result


def _run(name: str, edges: Edges, *arguments: Any) -> Any:
    if isinstance(edges, Graph) and not _compiling():
        return _IMPLEMENTATIONS[name](edges, *arguments)
    described = edges.key, edges.num_src, edges.num_dst, edges.num_edges
    if _compiling():
        return getattr(torch.ops.nbkit, name)(*described, *arguments)
    return _IMPLEMENTATIONS[name](_resolve(*described), *arguments)


def _resolve(key: Tensor, num_src: int, num_dst: int, num_edges: int) -> Graph:
    return graph_of_lengths(key, num_edges) if key.dim() == 1 else graph_of(key, num_src, num_dst)


def _aggregate(
    graph: Graph,
    into: str,
    op: str,
    reduce: str,
    x: Tensor,
    at: str,
    w: Tensor | None,
    with_winners: bool,
) -> tuple[Tensor, Tensor]:
    family = "sum" if reduce in ("sum", "mean") else "extreme"
    backend = chooser.backend_for(x.device, family, x.dtype)
    out, winners = backend.aggregate(graph.rows(into), op, reduce, x, at, w, with_winners)
    return out, x.new_empty(0, dtype=torch.int32) if winners is None else winners


def _combine(graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str) -> Tensor:
    return chooser.backend_for(a.device, "edgewise", a.dtype).combine(graph, op, a, a_at, b, b_at)


def _softmax(graph: Graph, end: str, logits: Tensor) -> Tensor:
    backend = chooser.backend_for(logits.device, "edgewise", logits.dtype)
    return backend.softmax(graph.rows(end), logits)


_IMPLEMENTATIONS: dict[str, Any] = {
    "aggregate": _aggregate,
    "combine": _combine,
    "softmax": _softmax,
    "degrees": lambda graph, end: graph.rows(end).degrees.clone(),
}


def _register(name: str, signature: str, shapes: Any) -> None:
    def compute(key: Tensor, num_src: int, num_dst: int, num_edges: int, *arguments: Any) -> Any:
        return _IMPLEMENTATIONS[name](_resolve(key, num_src, num_dst, num_edges), *arguments)

    def meta(key: Tensor, num_src: int, num_dst: int, num_edges: int, *arguments: Any) -> Any:
        return shapes({"u": num_src, "v": num_dst, "e": num_edges}, *arguments)

    _library.define(f"{name}(Tensor key, SymInt u, SymInt v, SymInt e, {signature}")
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, meta, "Meta")


def _aggregate_shapes(
    count: dict[str, int], into: str, op: str, reduce: str, x: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    shape = (count[into], *x.shape[1:])
    has_winners = rest[-1] and reduce in ("max", "min")
    return x.new_empty(shape), x.new_empty(shape if has_winners else (0,), dtype=torch.int32)


_library = torch.library.Library("nbkit", "FRAGMENT")
_register(
    "aggregate",
    "str into, str op, str reduce, Tensor x, str at, Tensor? w, bool winners) -> (Tensor, Tensor)",
    _aggregate_shapes,
)
_register(
    "combine",
    "str op, Tensor a, str a_at, Tensor? b, str b_at) -> Tensor",
    lambda count, op, a, *_: a.new_empty(count["e"], a.shape[1], 1 if op == "dot" else a.shape[2]),
)
_register("softmax", "str end, Tensor x) -> Tensor", lambda count, end, x: x.new_empty(x.shape))
_register(
    "degrees",
    "str end) -> Tensor",
    lambda count, end: torch.empty(count[end], dtype=torch.int64, device="meta"),
)
