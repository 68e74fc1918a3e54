"""DGL's differentiable kernels, rerouted to `nbkit.ops`.

On a device they all are. On the CPU, DGL keeps the work that its own kernels do sooner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import dgl
import torch
from dgl import backend
from dgl.backend.pytorch import sparse as dgl_autograd
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.patches import PATCHES
from nbkit.dgl_bridge.routing import is_ours, is_transformed
from nbkit.dgl_bridge.structure import graph_of, node_types, relation, union_of
from nbkit.errors import ArgumentError, bad_argument
from nbkit.ops.functional import autocast_dtype

# update_all replaces infinite results by 0, and so stops their gradients by itself.
_replaces_infinities = ContextVar("replaces_infinities", default=False)


class KernelError(ArgumentError, dgl.DGLError):  # type: ignore[misc]
    """Programs written for DGL catch DGLError."""


def as_in_dgl(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Give a kernel DGL's way with autocast and DGL's kind of error."""

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        floats = [a for a in (*args, *kwargs.values()) if _is_float(a)]
        kind = floats[0].device.type if floats else "cpu"
        lower = autocast_dtype(kind)
        try:
            # DGL lowers every operand on a GPU. On the CPU it lowers none, and refuses a mixture.
            if lower is None or (kind == "cpu" and len({a.dtype for a in floats}) == 1):
                return kernel(*args, **kwargs)
            with torch.autocast(kind, enabled=False):
                named = {name: _cast(value, lower) for name, value in kwargs.items()}
                return kernel(*(_cast(value, lower) for value in args), **named)
        except ArgumentError as failure:
            raise KernelError(failure.finding) from None

    return run


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if _is_float(value) and value.dtype is not torch.float64 else value


@PATCHES.around(backend, "gspmm")
@as_in_dgl
def _gspmm(original: Any, gidx: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    gidx, family = relation(gidx), "sum" if reduce_op == "sum" else "extreme"
    trains_rhs = family == "extreme" and rhs_data is not None and rhs_data.requires_grad
    data = rhs_data if op == "copy_rhs" or trains_rhs else lhs_data
    if is_ours(gidx, family, op, data):
        return ops.gspmm(graph_of(gidx), op, reduce_op, lhs_data, rhs_data)
    out = original(gidx, op, reduce_op, lhs_data, rhs_data)
    if family == "extreme" and out.requires_grad and not _replaces_infinities.get():
        # DGL would hand the gradient of each node without edges to node 0 or edge 0.
        no_winner = out == (-torch.inf if reduce_op == "max" else torch.inf)
        out.register_hook(lambda gradient: gradient.masked_fill(no_winner, 0))
    return out


@PATCHES.around(dgl.DGLGraph, "update_all")
def _update_all(
    original: Any,
    graph: Any,
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
    etype: Any = None,
) -> None:
    built_in = dgl.core.is_builtin(message_func) and dgl.core.is_builtin(reduce_func)
    token = _replaces_infinities.set(built_in and apply_node_func is None)
    try:
        original(graph, message_func, reduce_func, apply_node_func, etype)
    finally:
        _replaces_infinities.reset(token)


@PATCHES.around(backend, "gsddmm")
@as_in_dgl
def _gsddmm(
    original: Any,
    gidx: Any,
    op: str,
    lhs_data: Any,
    rhs_data: Any,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Any:
    gidx = relation(gidx)
    arguments = op, lhs_data, rhs_data, lhs_target, rhs_target
    if is_ours(gidx, "edgewise", op, rhs_data if op == "copy_rhs" else lhs_data):
        return ops.gsddmm(graph_of(gidx), *arguments)
    return original(gidx, *arguments)


@PATCHES.around(backend, "edge_softmax")
@as_in_dgl
def _edge_softmax(
    original: Any, gidx: Any, logits: Tensor, eids: Any = dgl.ALL, norm_by: str = "dst"
) -> Any:
    if not dgl.base.is_all(eids):
        gidx = gidx.edge_subgraph([eids], True).graph
    gidx = relation(gidx)
    if is_ours(gidx, "edgewise", "softmax", logits):
        return ops.edge_softmax(graph_of(gidx), logits, norm_by)
    return original(gidx, logits, dgl.ALL, norm_by)


@PATCHES.around(dgl.ops, "segment_reduce")
@as_in_dgl
def _segment_reduce(original: Any, seglen: Tensor, value: Tensor, reducer: str = "sum") -> Any:
    if value.is_cpu and value.dtype is not torch.float16 and not is_transformed():
        return original(seglen, value, reducer)
    out = ops.segment_reduce(seglen, value, reducer)
    return backend.replace_inf_with_zero(out) if reducer in ("max", "min") else out


# Two of DGL's gradients come from kernels that autograd cannot see through, so the second
# derivative would silently lack a term. Gradients are enabled here only under create_graph=True.


@PATCHES.around(dgl_autograd, "_edge_softmax_backward")
def _edge_softmax_gradient(original: Any, gidx: Any, out: Tensor, weighted: Tensor) -> Any:
    if not torch.is_grad_enabled():
        return original(gidx, out, weighted)
    total = dgl_autograd.gspmm(gidx, "copy_rhs", "sum", None, weighted)
    return weighted - dgl_autograd.gsddmm(gidx, "mul", out, total, "e", "v")


@PATCHES.around(dgl_autograd, "_bwd_segment_cmp")
def _segment_extreme_gradient(original: Any, gradient: Tensor, winners: Tensor, rows: int) -> Any:
    if not torch.is_grad_enabled():
        return original(gradient, winners, rows)
    places = winners.long().masked_fill(winners < 0, rows)  # an empty segment has no winner
    return gradient.new_zeros(rows + 1, *gradient.shape[1:]).scatter(0, places, gradient)[:rows]


# Heterographs go one relation at a time. DGL's own kernels for them skip every relation when the
# first has no edges.


@PATCHES.around(backend, "gspmm_hetero")
def _gspmm_hetero(
    original: Any, gidx: Any, op: str, reduce_op: str, lhs_len: int, *data: Any
) -> tuple[Tensor, ...]:
    arriving: list[list[tuple[bool, Tensor]]] = [[] for _ in range(gidx.number_of_ntypes())]
    for etype, (source, destination) in enumerate(node_types(gidx)):
        operands = _aligned(data[source], data[lhs_len + etype])
        part = backend.gspmm(relation(gidx, etype), op, reduce_op, *operands)
        arriving[destination].append((gidx.num_edges(etype) > 0, part))
    return _together([_merged(parts, reduce_op) for parts in arriving])


def _merged(parts: list[tuple[bool, Tensor]], reduce: str) -> Tensor:
    if not parts:
        return torch.empty(0)
    # A relation without edges gives zeros, which must be added last and never win.
    (_, merged), *others = sorted(parts, key=lambda part: not part[0])
    for has_edges, part in others:
        if part.shape != merged.shape:
            shapes = f"{list(merged.shape)} and {list(part.shape)}"
            remedy = "Give their features one shape, or use multi_update_all."
            raise KernelError(bad_argument(f"Relations meet with shapes {shapes}.", remedy).finding)
        if reduce == "sum" or not has_edges:
            merged = merged + part
        else:
            merged = torch.where(part > merged if reduce == "max" else part < merged, part, merged)
    return merged


@PATCHES.around(backend, "gsddmm_hetero")
def _gsddmm_hetero(
    original: Any, gidx: Any, op: str, lhs_len: int, lhs_target: str, rhs_target: str, *data: Any
) -> tuple[Tensor, ...]:
    results = []
    for etype, (source, destination) in enumerate(node_types(gidx)):
        at = {"u": source, "e": etype, "v": destination}
        lhs = None if op == "copy_rhs" else data[at[lhs_target]]
        rhs = None if op == "copy_lhs" else data[lhs_len + at[rhs_target]]
        operands = *_aligned(lhs, rhs), lhs_target, rhs_target
        results.append(backend.gsddmm(relation(gidx, etype), op, *operands))
    return _together(results)


@PATCHES.around(backend, "edge_softmax_hetero")
@as_in_dgl
def _edge_softmax_hetero(
    original: Any, gidx: Any, eids: Any, norm_by: str, *logits: Tensor
) -> tuple[Tensor, ...]:
    if not dgl.base.is_all(eids):
        raise bad_argument(
            "edge_softmax takes no eids on a graph of several relations.",
            "Call it on dgl.edge_subgraph(graph, eids, relabel_nodes=False).",
        )
    counts = [gidx.num_edges(etype) for etype in range(len(logits))]
    if counts != [len(part) for part in logits]:
        raise bad_argument(
            f"The logits have {[len(part) for part in logits]} rows.",
            f"They need one for each edge, and the relations have {counts}.",
        )
    weights = ops.edge_softmax(union_of(gidx), torch.cat(logits), norm_by)
    return tuple(part.clone() for part in weights.split(counts))


def _aligned(lhs: Tensor | None, rhs: Tensor | None) -> Any:
    return (lhs, rhs) if lhs is None or rhs is None else dgl.ops.spmm.reshape_lhs_rhs(lhs, rhs)


def _together(results: list[Tensor]) -> tuple[Tensor, ...]:
    """As in DGL, an input whose results go unused gets a gradient of zeros, not None."""
    if is_transformed() or not any(result.requires_grad for result in results):
        return tuple(results)
    tied: tuple[Tensor, ...] = _Tied.apply(*results)
    return tied


class _Tied(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *results: Tensor) -> tuple[Tensor, ...]:
        return tuple(result.clone() for result in results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return gradients
