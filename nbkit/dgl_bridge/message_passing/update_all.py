"""The kernels behind `update_all`, `apply_edges` and `dgl.ops`, rerouted to `nbkit.ops`.

On a device they all are. On the CPU, DGL keeps the work that its own kernels do sooner.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import dgl
import torch
from dgl import backend
from torch import Tensor

from nbkit import ops
from nbkit.backends.families.aggregate import Extreme, Sum
from nbkit.backends.families.edgewise import Edgewise
from nbkit.dgl_bridge.graphs.host_copies import known_on_host
from nbkit.dgl_bridge.graphs.structure import graph_of, relation
from nbkit.dgl_bridge.message_passing.conventions import as_in_dgl
from nbkit.dgl_bridge.message_passing.routing import is_ours, needs_ours
from nbkit.explain import explain
from nbkit.hooks.patches import Patches

PATCHES = Patches("Pass messages on nbkit's kernels, on any device.")

# update_all replaces infinite results by 0, and so stops their gradients by itself.
_replaces_infinities = ContextVar("replaces_infinities", default=False)


@PATCHES.around(backend, "gspmm")
@as_in_dgl
def _gspmm(original: Any, gidx: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Any:
    gidx, family = relation(gidx), Sum if reduce_op == "sum" else Extreme
    if is_ours("gspmm", gidx, family, op, *_read_by(op, lhs_data, rhs_data)):
        return ops.gspmm(graph_of(gidx), op, reduce_op, lhs_data, rhs_data)
    out = original(gidx, op, reduce_op, lhs_data, rhs_data)
    if family is Extreme and out.requires_grad and not _replaces_infinities.get():
        # DGL would hand the gradient of each node without edges to node 0 or edge 0.
        no_winner = out == (-torch.inf if reduce_op == "max" else torch.inf)
        out.register_hook(lambda g: None if g is None else g.masked_fill(no_winner, 0))
    return _writable(out)


def _read_by(op: str, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, ...]:
    return (lhs,) if op == "copy_lhs" else (rhs,) if op == "copy_rhs" else (lhs, rhs)


def _writable(out: Tensor) -> Tensor:
    """DGL's kernels give a vector as a view, which autograd would not let the program write to."""
    return out.clone() if out.dim() == 1 and out.requires_grad else out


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
    if is_ours("gsddmm", gidx, Edgewise, op, *_read_by(op, lhs_data, rhs_data)):
        return ops.gsddmm(graph_of(gidx), *arguments)
    return _writable(original(gidx, *arguments))


@PATCHES.around(backend, "edge_softmax")
@as_in_dgl
def _edge_softmax(
    original: Any, gidx: Any, logits: Tensor, eids: Any = dgl.ALL, norm_by: str = "dst"
) -> Any:
    if not dgl.base.is_all(eids):
        gidx = gidx.edge_subgraph([eids], True).graph
    gidx = relation(gidx)
    if is_ours("edge_softmax", gidx, Edgewise, "softmax", logits):
        return ops.edge_softmax(graph_of(gidx), logits, norm_by)
    return original(gidx, logits.contiguous(), dgl.ALL, norm_by)


@PATCHES.around(dgl.ops, "segment_reduce")
@as_in_dgl
def _segment_reduce(original: Any, seglen: Tensor, value: Tensor, reducer: str = "sum") -> Any:
    if not needs_ours(value) or not value.is_floating_point():
        explain("DGL's segment_reduce (cpu)", "DGL's own kernel", "it needs no sorted edges")
        return original(seglen, value, reducer)
    out = ops.segment_reduce(known_on_host(seglen), value, reducer)
    return backend.replace_inf_with_zero(out) if reducer in ("max", "min") else out
