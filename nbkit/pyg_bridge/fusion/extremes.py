"""Maxima and minima by the rules of torch's `scatter_reduce`, which PyG uses.

A NaN wins, a group with no members gives 0, and equal members share the gradient. nbkit's operators
skip NaN and give the gradient to one edge, so here they compute only the values.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from nbkit.graph import Graph
from nbkit.ops.message_passing import gspmm
from nbkit.ops.scatter import along, scatter_extreme

_CPU_CHUNK, _DEVICE_CHUNK = 2**18, 2**24  # numbers that the backward pass compares at a time


def extreme_of_neighbors(graph: Graph, x: Tensor, reduce: str) -> Tensor:
    values = x.detach()
    best = gspmm(graph, "copy_lhs", reduce, values)
    best.masked_fill_(along(graph.in_degrees() == 0, best.shape), 0)
    if (is_nan := values.isnan()).any():
        best.masked_fill_(gspmm(graph, "copy_lhs", "sum", is_nan.float()) > 0, math.nan)
    return _with_gradient(x, best, graph.key[0], graph.key[1])


def extreme_of_rows(x: Tensor, index: Tensor, count: int, reduce: str) -> Tensor:
    """For a device on which torch's `scatter_reduce` runs on the host."""
    values, spread, shape = x.detach(), along(index, x.shape), (count, *x.shape[1:])
    if x.is_floating_point():
        lowest, highest = -math.inf, math.inf
    else:
        lowest, highest = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    start = values.new_full(shape, lowest if reduce == "max" else highest)
    best = scatter_extreme(values, spread, 0, start, reduce)[0]
    members = torch.zeros(count, device=x.device)
    members.index_add_(0, index, torch.ones(len(index), device=x.device))
    best = best.masked_fill(along(members == 0, shape), 0)
    if x.is_floating_point():
        nans = torch.zeros(shape, device=x.device).index_add_(0, index, values.isnan().float())
        best.masked_fill_(nans > 0, math.nan)
    return _with_gradient(x, best, None, index)


def _with_gradient(x: Tensor, best: Tensor, sources: Tensor | None, groups: Tensor) -> Tensor:
    if not (x.requires_grad and torch.is_grad_enabled()):
        return best
    out: Tensor = _Shared.apply(x, best, sources, groups)
    return out


class _Shared(torch.autograd.Function):
    """Member i is row sources[i] of x, or row i if there are no sources, and is in groups[i]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, best: Tensor, sources: Any, groups: Tensor) -> Tensor:
        ctx.save_for_backward(x, best, sources, groups)
        return best.clone()

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None, None, None]:
        x, best, sources, groups = ctx.saved_tensors
        if sources is None:
            sources = torch.arange(len(x), device=x.device)
        step = max((_CPU_CHUNK if x.is_cpu else _DEVICE_CHUNK) // max(x.shape[1:].numel(), 1), 1)

        def chunks() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            for rows, into in zip(sources.split(step), groups.split(step)):
                wins = x.detach().index_select(0, rows) == best.index_select(0, into)
                yield rows.long(), into.long(), wins.float()

        ties = (best == 0).float() * _initial_zero_ties()
        for _, into, wins in chunks():
            ties.index_add_(0, into, wins)
        shares, dx = g / ties, torch.zeros_like(x, dtype=torch.float32)
        for rows, into, wins in chunks():
            dx.index_add_(0, rows, wins * shares.index_select(0, into))
        return dx.to(x.dtype), None, None, None


@functools.cache
def _initial_zero_ties() -> bool:
    """Whether this torch gives a share to the zero that it starts from, despite `include_self`."""
    with torch.enable_grad():
        x = torch.zeros(1, device="cpu", requires_grad=True)
        index = torch.zeros(1, device="cpu", dtype=torch.int64)
        best = x.new_zeros(1).scatter_reduce_(0, index, x, "amax", include_self=False)
        return float(torch.autograd.grad(best.sum(), x)[0]) < 1
