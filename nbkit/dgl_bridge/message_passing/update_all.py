"""The kernels behind `update_all`, `apply_edges` and `dgl.ops`, rerouted to `nbkit.ops`.

On a device they all are. On the CPU, DGL keeps the work that its own kernels do sooner.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import dgl
import torch
from dgl import backend
from dgl.backend.pytorch import sparse as dgl_autograd
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.graphs.structure import graph_of, relation
from nbkit.dgl_bridge.message_passing.conventions import as_in_dgl
from nbkit.dgl_bridge.message_passing.routing import is_ours, is_transformed
from nbkit.hooks.patches import Patches

PATCHES = Patches("Pass messages on nbkit's kernels, on any device.")

# update_all replaces infinite results by 0, and so stops their gradients by itself.
_replaces_infinities = ContextVar("replaces_infinities", default=False)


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
