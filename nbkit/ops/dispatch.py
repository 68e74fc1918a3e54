"""Run a primitive on the right back end, at once or as an operator that a tracer can record.

A compiled or traced program holds only tensors and numbers, so there a graph travels as a
`Handle`, through operators registered with `torch.library`. Eager code skips that detour.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Union

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from nbkit.backends import chooser
from nbkit.graph import Graph
from nbkit.ops.handles import Handle, resolved

Edges = Union[Graph, Handle]

_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_jit_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_has_storage, _in_torch_func = torch._C._has_storage, torch._C._are_functorch_transforms_active
_below_autograd = torch._C._AutoDispatchBelowAutograd


def is_tracing() -> bool:
    if _compiling() or _jit_tracing():
        return True
    if not _dispatch_modes():
        return False
    return any(hasattr(mode, "tracer") for mode in _get_current_dispatch_mode_stack())  # make_fx


def is_recorded(edges: Edges, first: Tensor, second: Tensor | None) -> bool:
    """Whether torch must see this call as an operator. It does not see a kernel's writes."""
    if isinstance(edges, Handle) or is_tracing():
        return True
    if _has_storage(first) and (second is None or _has_storage(second)):
        return False
    # The dispatcher loops over the batches of vectorize=True, and unwraps what func.vjp saved.
    return not _in_torch_func()


def handle_of(edges: Edges) -> tuple[Tensor, int, int, int]:
    return edges.key, edges.num_src, edges.num_dst, edges.num_edges


def segments(lengths: Tensor, rows: int, device: torch.device) -> Edges:
    """Runs of rows as a graph, in which each row is an edge into the node of its segment."""
    if is_tracing():  # the backward pass reads a copy, which nobody else can write to
        return Handle(lengths.to(device, copy=True), 1, lengths.shape[0], rows)
    return resolved(lengths, 1, lengths.shape[0], rows, device)


def aggregate(
    edges: Edges,
    into: str,
    op: str,
    reduce: str,
    x: Tensor,
    at: str,
    w: Tensor | None,
    with_winners: bool,
) -> tuple[Tensor, Tensor | None]:
    if isinstance(edges, Handle):
        out, winners = _operator("aggregate", edges, into, op, reduce, x, at, w, with_winners)
        return out, winners
    family = "sum" if reduce in ("sum", "mean") else "extreme"
    backend = chooser.backend_for(x.device, family, x.dtype)
    return backend.aggregate(edges.rows(into), op, reduce, x, at, w, with_winners)


def combine(edges: Edges, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str) -> Tensor:
    if isinstance(edges, Handle):
        out: Tensor = _operator("combine", edges, op, a, a_at, b, b_at)
        return out
    return chooser.backend_for(a.device, "edgewise", a.dtype).combine(edges, op, a, a_at, b, b_at)


def softmax(edges: Edges, end: str, logits: Tensor) -> Tensor:
    if isinstance(edges, Handle):
        out: Tensor = _operator("softmax", edges, end, logits)
        return out
    backend = chooser.backend_for(logits.device, "edgewise", logits.dtype)
    return backend.softmax(edges.rows(end), logits)


def degrees(edges: Edges, end: str) -> Tensor:
    if isinstance(edges, Handle):
        out: Tensor = torch.ops.nbkit.degrees(*handle_of(edges), end)
        return out
    return edges.rows(end).degrees


def _operator(name: str, handle: Handle, *arguments: object) -> Any:
    with _below_autograd():
        return getattr(torch.ops.nbkit, name)(*handle_of(handle), *arguments)


def _register(
    name: str, signature: str, run: Callable[..., Any], shapes: Callable[..., Any]
) -> None:
    def compute(key: Tensor, num_src: int, num_dst: int, num_edges: int, *arguments: Any) -> Any:
        return run(resolved(key, num_src, num_dst, num_edges, key.device), *arguments)

    def meta(key: Tensor, num_src: int, num_dst: int, num_edges: int, *arguments: Any) -> Any:
        return shapes({"u": num_src, "v": num_dst, "e": num_edges}, *arguments)

    # A graph keeps its sorted edges and is found by its address, so Inductor must leave these
    # operators out of its CUDA graphs. torch has had the tag since 2.8.
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    options: dict[str, Any] = {} if tag is None else {"tags": (tag,)}
    _library.define(f"{name}(Tensor key, SymInt u, SymInt v, SymInt e, {signature}", **options)
    _library.impl(name, compute, "CompositeExplicitAutograd")
    _library.impl(name, meta, "Meta")


def register_derivatives(**operators: Callable[..., Any]) -> None:
    """Each function takes a `Handle` and then the other arguments of the operator of its name."""

    def kernel(run: Callable[..., Any]) -> Callable[..., Any]:
        return lambda key, u, v, e, *arguments: run(Handle(key, u, v, e), *arguments)

    for name, run in operators.items():
        _library.impl(name, kernel(run), "Autograd")
        _library.impl(name, kernel(run), "FuncTorchDynamicLayerFrontMode")


def _aggregate_tensors(graph: Graph, *arguments: Any) -> tuple[Tensor, Tensor]:
    out, winners = aggregate(graph, *arguments)
    return out, out.new_empty(0, dtype=torch.int32) if winners is None else winners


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
    _aggregate_tensors,
    _aggregate_shapes,
)
_register(
    "combine",
    "str op, Tensor a, str a_at, Tensor? b, str b_at) -> Tensor",
    combine,
    lambda count, op, a, *_: a.new_empty(count["e"], a.shape[1], 1 if op == "dot" else a.shape[2]),
)
_register(
    "softmax", "str end, Tensor x) -> Tensor", softmax, lambda count, end, x: x.new_empty(x.shape)
)
_register(
    "degrees",
    "str end) -> Tensor",
    lambda graph, end: degrees(graph, end).clone(),
    lambda count, end: torch.empty(count[end], dtype=torch.int64, device="meta"),
)
