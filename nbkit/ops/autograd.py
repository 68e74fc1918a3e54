"""The primitives' gradients. Each is written in the same primitives, so it has a gradient too,
and none holds an edges-by-features tensor that is not itself an input's gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbkit.ops import dispatch
from nbkit.ops.dispatch import Edges
from nbkit.ops.reference_operators import widened


def aggregate(
    edges: Edges, into: str, op: str, reduce: str, x: Tensor, at: str, w: Tensor | None = None
) -> Tensor:
    if not _tracked(x, w):
        return dispatch.aggregate(edges, into, op, reduce, x, at, w, False)[0]
    function = _Sum if reduce in ("sum", "mean") else _Extreme
    out: Tensor = function.apply(edges, into, op, reduce, x, at, w)
    return out


def combine(
    edges: Edges, op: str, a: Tensor, a_at: str, b: Tensor | None = None, b_at: str = "e"
) -> Tensor:
    if op == "dot" and a.shape[2] == 1:
        op = "mul"
    run = _Combine.apply if _tracked(a, b) else dispatch.combine
    out: Tensor = run(edges, op, a, a_at, b, b_at)
    return out


def softmax(edges: Edges, end: str, logits: Tensor) -> Tensor:
    out: Tensor = (_Softmax.apply if _tracked(logits) else dispatch.softmax)(edges, end, logits)
    return out


def _tracked(first: Tensor, second: Tensor | None = None) -> bool:
    wanted = first.requires_grad or (second is not None and second.requires_grad)
    return wanted and torch.is_grad_enabled()


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, edges: Edges, into: str, op: str, reduce: str, x: Tensor, at: str, w: Any
    ) -> Tensor:
        ctx.edges, ctx.into, ctx.op, ctx.reduce, ctx.at = edges, into, op, reduce, at
        scaled = op in ("mul", "div")
        ctx.save_for_backward(x if scaled and w.requires_grad else None, w if scaled else None)
        return dispatch.aggregate(edges, into, op, reduce, x, at, w, False)[0]

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        edges, into, op, at = ctx.edges, ctx.into, ctx.op, ctx.at
        x, w = ctx.saved_tensors
        if ctx.reduce == "mean":
            counts = dispatch.degrees(edges, into).clamp(min=1).to(widened(g.dtype))
            g = (g / counts[:, None, None]).to(g.dtype)
        dx = dw = None
        if ctx.needs_input_grad[4]:
            scaling = "copy" if w is None else op
            if at != "e":
                dx = aggregate(edges, at, scaling, "sum", g, into, w)
            else:
                each = None if w is None else w[:, :, None].expand(-1, -1, g.shape[2])
                dx = combine(edges, scaling, g, into, each)
        if op != "copy" and ctx.needs_input_grad[6]:
            if w is None:
                total = g.sum(2, keepdim=True)
                dw = combine(edges, "copy", total if op == "add" else -total, into)[:, :, 0]
            else:
                dw = combine(edges, "dot", x, at, g, into)[:, :, 0]
                dw = dw if op == "mul" else -dw / w / w
        return None, None, None, None, dx, None, dw


class _Extreme(torch.autograd.Function):
    """Each result's winning edge takes its whole gradient."""

    @staticmethod
    def forward(
        ctx: Any, edges: Edges, into: str, op: str, reduce: str, x: Tensor, at: str, w: Any
    ) -> Tensor:
        out, winners = dispatch.aggregate(edges, into, op, reduce, x, at, w, True)
        ctx.edges, ctx.op, ctx.at, ctx.sources = edges, op, at, x.shape[0]
        scaled = op in ("mul", "div")
        ctx.save_for_backward(x if scaled else None, w if scaled else None, winners)
        return out

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        edges, op, dtype = ctx.edges, ctx.op, g.dtype
        x, w, winners = ctx.saved_tensors
        count, heads, width = g.shape
        lost, edge = winners < 0, winners.clamp(min=0).long()
        source = edge if ctx.at == "e" else edges.key[0 if ctx.at == "u" else 1].long()[edge]
        by_head = edge.transpose(1, 2).reshape(count * width, heads)
        by_x = by_w = g.to(widened(dtype))
        if op == "sub":
            by_w = -by_w
        elif op in ("mul", "div"):
            weight = w.gather(0, by_head).view(count, width, heads).transpose(1, 2)
            by_w = by_w * x.gather(0, source)
            by_x = by_x * weight if op == "mul" else by_x / weight
            by_w = by_w if op == "mul" else -by_w / weight / weight
        dx = dw = None
        if ctx.needs_input_grad[4]:
            dx = by_x.new_zeros(ctx.sources, heads, width)
            dx = dx.scatter_add_(0, source, by_x.masked_fill(lost, 0)).to(dtype)
        if op != "copy" and ctx.needs_input_grad[6]:
            terms = by_w.masked_fill(lost, 0).transpose(1, 2).reshape(count * width, heads)
            dw = by_w.new_zeros(edges.num_edges, heads).scatter_add_(0, by_head, terms).to(dtype)
        return None, None, None, None, dx, None, dw


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, op: str, a: Tensor, a_at: str, b: Any, b_at: str) -> Tensor:
        ctx.edges, ctx.op, ctx.a_at, ctx.b_at = edges, op, a_at, b_at
        scaled = op in ("mul", "div", "dot")
        ctx.save_for_backward(a if scaled else None, b if scaled else None)
        return dispatch.combine(edges, op, a, a_at, b, b_at)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        edges, op, a_at, b_at = ctx.edges, ctx.op, ctx.a_at, ctx.b_at
        a, b = ctx.saved_tensors
        da = db = None
        if ctx.needs_input_grad[2]:
            da = _pull(edges, g, a_at, b.reciprocal() if op == "div" else b, b_at)
        if op != "copy" and ctx.needs_input_grad[4]:
            db = _pull(edges, g, b_at, a, a_at)
            if op == "sub":
                db = -db
            elif op == "div":  # a node without edges has no gradient, even where it holds 0
                db = -db / b.masked_fill((db == 0) & (b == 0), 1).square()
        return None, None, da, None, db, None


def _pull(edges: Edges, g: Tensor, to: str, factor: Tensor | None, at: str) -> Tensor:
    """For each row at `to`, the sum over its edges of g * factor. g may have a width of 1."""
    if factor is None:
        return g if to == "e" else aggregate(edges, to, "copy", "sum", g, "e")
    if to == "e":
        return combine(edges, "mul", factor, at, g.expand(-1, -1, factor.shape[2]))
    if g.shape[2] == 1:
        return aggregate(edges, to, "mul", "sum", factor, at, g[:, :, 0])
    flat = aggregate(edges, to, "mul", "sum", factor.flatten(1)[:, :, None], at, g.flatten(1))
    return flat.view(flat.shape[0], *factor.shape[1:])


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Edges, end: str, logits: Tensor) -> Tensor:
        out = dispatch.softmax(edges, end, logits)
        ctx.edges, ctx.end = edges, end
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = ctx.saved_tensors
        edges, end, g = ctx.edges, ctx.end, g[:, :, None]
        expected = aggregate(edges, end, "mul", "sum", g, "e", out)
        return None, None, out * combine(edges, "sub", g, "e", expected, end)[:, :, 0]
