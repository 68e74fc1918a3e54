"""The primitives' gradients. Each is written in the same primitives, so it has a gradient too,
and none holds an edges-by-features tensor that is not itself an input's gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbkit.backends.reference import widened
from nbkit.ops import dispatch
from nbkit.ops.dispatch import Edges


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
    """Each result's winning edge takes its whole gradient. x is at "u" or "e"."""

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
        (count, heads, width), sources = g.shape, ctx.sources
        # A result without a winner (-1) sends its gradient to a spare last row, which is dropped.
        rows = torch.arange(sources, device=g.device) if ctx.at == "e" else edges.key[0].long()
        source = _with_spare(rows, sources)[winners]
        by_x = by_w = g.to(widened(dtype))
        if op != "copy":
            edge = winners.long().masked_fill_(winners < 0, edges.num_edges)
            edge = edge.transpose(1, 2).reshape(count * width, heads)
        if op == "sub":
            by_w = -by_w
        elif op in ("mul", "div"):
            weight = _with_spare(w, 1).gather(0, edge).view(count, width, heads).transpose(1, 2)
            by_w = by_w * _with_spare(x, 0).gather(0, source)
            by_x = by_x * weight if op == "mul" else by_x / weight
            by_w = by_w if op == "mul" else -by_w / weight / weight
        dx = dw = None
        if ctx.needs_input_grad[4]:
            dx = by_x.new_zeros(sources + 1, heads, width).scatter_add_(0, source, by_x)
            dx = dx[:-1].to(dtype)
        if op != "copy" and ctx.needs_input_grad[6]:
            terms = by_w.transpose(1, 2).reshape(count * width, heads)
            dw = by_w.new_zeros(edges.num_edges + 1, heads).scatter_add_(0, edge, terms)
            dw = dw[:-1].to(dtype)
        return None, None, None, None, dx, None, dw


def _with_spare(rows: Tensor, value: int) -> Tensor:
    return torch.cat([rows, rows.new_full((1, *rows.shape[1:]), value)])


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
