"""Where DGL's CPU kernels ran forwards, make their backward pass do all that nbkit's does."""

from __future__ import annotations

from typing import Any

import torch
from dgl.backend.pytorch import sparse as dgl_autograd
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.graphs.structure import graph_of
from nbkit.hooks.patches import Patches

PATCHES = Patches("Give DGL's CPU kernels second derivatives and batched gradients.")

# Under vectorize=True or is_grads_batched=True, the backward pass of DGL's kernels meets a batch of
# gradients, which has no memory that they could read. Each is rerouted or left to plain torch.

_has_storage = torch._C._has_storage


def _is_batched(*operands: Tensor | None) -> bool:
    return any(each is not None and not _has_storage(each) for each in operands)


@PATCHES.around(dgl_autograd.GSpMM, "apply")
def _batched_gspmm(original: Any, gidx: Any, op: str, reduce: str, lhs: Any, rhs: Any) -> Any:
    if _is_batched(lhs, rhs):
        return ops.gspmm(graph_of(gidx), op, reduce, lhs, rhs)
    return original(gidx, op, reduce, lhs, rhs)


@PATCHES.around(dgl_autograd.GSDDMM, "apply")
def _batched_gsddmm(original: Any, gidx: Any, op: str, lhs: Any, rhs: Any, *targets: str) -> Any:
    if _is_batched(lhs, rhs):
        return ops.gsddmm(graph_of(gidx), op, lhs, rhs, *targets)
    return original(gidx, op, lhs, rhs, *targets)


@PATCHES.around(dgl_autograd.GSpMM, "backward")
def _batched_extreme_gradient(original: Any, ctx: Any, gradient: Tensor) -> Any:
    _, op, reduce, lhs_shape, rhs_shape, *_ = ctx.backward_cache
    if reduce == "sum" or _has_storage(gradient):
        return original(ctx, gradient)
    lhs, rhs, sources, edges = ctx.saved_tensors

    def pulled(shape: torch.Size, winners: Tensor, other: Tensor, others_winners: Tensor) -> Tensor:
        terms, features = gradient, gradient.shape[1:]
        if op == "mul":
            terms = terms * other.expand(-1, *features).gather(0, others_winners.long())
        zeros = torch.zeros(shape[0], *features, dtype=gradient.dtype, device=gradient.device)
        return zeros.scatter_add(0, winners.long(), terms).sum_to_size(shape)

    needed = ctx.needs_input_grad
    by_lhs = pulled(lhs_shape, sources, rhs, edges) if needed[3] and op != "copy_rhs" else None
    by_rhs = pulled(rhs_shape, edges, lhs, sources) if needed[4] and op != "copy_lhs" else None
    return None, None, None, by_lhs, by_rhs


# Two of DGL's gradients come from kernels that autograd cannot see through, so the second
# derivative would silently lack a term. Gradients are enabled here only under create_graph=True.


@PATCHES.around(dgl_autograd, "_edge_softmax_backward")
def _edge_softmax_gradient(original: Any, gidx: Any, out: Tensor, weighted: Tensor) -> Any:
    if not torch.is_grad_enabled() and _has_storage(weighted):
        return original(gidx, out, weighted)
    total = dgl_autograd.gspmm(gidx, "copy_rhs", "sum", None, weighted)
    return weighted - dgl_autograd.gsddmm(gidx, "mul", out, total, "e", "v")


@PATCHES.around(dgl_autograd, "_bwd_segment_cmp")
def _segment_extreme_gradient(original: Any, gradient: Tensor, winners: Tensor, rows: int) -> Any:
    if not torch.is_grad_enabled() and _has_storage(gradient):
        return original(gradient, winners, rows)
    places = winners.long().masked_fill(winners < 0, rows)  # an empty segment has no winner
    return gradient.new_zeros(rows + 1, *gradient.shape[1:]).scatter(0, places, gradient)[:rows]
