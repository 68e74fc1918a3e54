"""torch_scatter's edge cases, around `nbkit.ops.scatter`.

The stand-in for torch_sparse shares them. It cannot import the one for torch_scatter, whose
operators would clash with those of a compiled torch_scatter beside it.
"""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.families.scatter import expect_groups
from nbkit.backends.reference import widened
from nbkit.errors import bad_argument
from nbkit.ops.arguments import described
from nbkit.ops.scatter import (
    along,
    resized,
    scatter_extreme,
    scatter_product,
    segment_index,
    segment_sum,
)
from nbkit.pyg_bridge.standins.sums import broadcast, output_shape, scatter_sum


def unbeatable(dtype: torch.dtype, reduce: str) -> float:
    """What a max or min starts from. It is finite, so an infinity on that side never wins."""
    if dtype.is_complex or dtype is torch.bool:
        raise bad_argument(f"{dtype} has no {reduce} here.", "Cast it to a real number type.")
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min if reduce == "max" else limits.max


def extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    groups = broadcast(index, src, dim)
    if out is not None:
        best, winners = scatter_extreme(src, groups, dim, out, reduce)
        return out.copy_(best), winners
    shape = output_shape(src, index, dim, dim_size)
    start = src.new_full((), unbeatable(src.dtype, reduce)).expand(shape)
    best, winners = scatter_extreme(src, groups, dim, start, reduce)
    return best.masked_fill(winners == src.shape[dim], 0), winners


def product(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    """The compiled package gives a zero no gradient, and gives zeros for a src with no values."""
    if out is None:
        start = src.new_full(output_shape(src, index, dim, dim_size), min(src.numel(), 1))
    else:
        start = out.detach().clone()
    factors = src.masked_fill(src == 0, 0)
    return _written(out, scatter_product(factors, broadcast(index, src, dim), dim, start))


def sum_coo(
    reduce: str, src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None
) -> Tensor:
    dim, index = _axis(src, index), index.long() if index.dtype is torch.int32 else index
    wide = src.to(widened(src.dtype)) if src.is_floating_point() else src
    start = None if out is None else _expect_output(out, src, dim).detach().to(wide, copy=True)
    sums = scatter_sum(wide, index, dim, start, dim_size)
    if reduce == "mean":
        index = index.expand(src.shape[: dim + 1])
        counts = scatter_sum(torch.ones_like(index), index, dim, None, sums.shape[dim])
        sums = _divided(sums, counts)
    return _written(out, sums.to(src.dtype))


def extreme_coo(
    reduce: str, src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    return extreme(reduce, src, index, _axis(src, index), out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    dim = _axis(src, index)
    if not src.numel():
        return _zeros_unless(out, src, dim, index.shape[dim])
    expect_groups(index, src.shape[dim])
    return _written(out, _gathered(src, index))


def sum_csr(reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    dim = _axis(src, indptr)
    if not src.numel():
        return _zeros_unless(out, src, dim, max(indptr.shape[dim] - 1, 0))
    if reduce != "mean":
        return _written(out, segment_sum(src, indptr))
    return _written(out, _divided(segment_sum(src, indptr), indptr.diff()))


def extreme_csr(
    reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Only a segment without rows gives 0. Where no row wins, what the search began with stays."""
    dim, count = _axis(src, indptr), max(indptr.shape[-1] - 1, 0)
    if not src.numel():
        zeros = _zeros_unless(out, src, dim, count)
        return zeros, torch.full_like(zeros, src.shape[dim], dtype=torch.int64)
    wide = src.to(widened(src.dtype)) if src.is_floating_point() else src
    groups = along(segment_index(indptr, src.shape[dim]), src.shape)
    start = wide.new_full((), unbeatable(wide.dtype, reduce))
    start = start.expand(resized(src.shape, dim, count + 1))  # the last takes rows in no segment
    best, winners = (
        each.narrow(dim, 0, count) for each in scatter_extreme(wide, groups, dim, start, reduce)
    )
    best = best.masked_fill(along(indptr.diff() == 0, best.shape), 0)
    return _written(out, best.to(src.dtype)), winners.contiguous()


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    dim, count = _axis(src, indptr), indptr.shape[-1] - 1
    if not src.numel():
        return _zeros_unless(out, src, dim, 0)
    if src.shape[dim] != count:
        raise bad_argument(
            f"src is {described(src)}, and indptr marks {count:,} segments.",
            f"Give one entry along axis {dim} for each segment.",
        )
    index = segment_index(indptr, int(indptr.flatten()[-1]) if out is None else out.shape[dim])
    values = _gathered(torch.cat([src, torch.zeros_like(src.narrow(dim, 0, 1))], dim), index)
    if out is None:
        return values
    is_outside = along(index == count, values.shape)
    return out.copy_(torch.where(is_outside, _expect_output(out, src, dim).detach(), values))


def _axis(src: Tensor, index: Tensor) -> int:
    if not 1 <= index.dim() <= src.dim():
        raise bad_argument(
            f"src is {described(src)} and its index is {described(index)}.",
            "Give an index with at least one axis, and no more than src has.",
        )
    return index.dim() - 1


def _gathered(src: Tensor, index: Tensor) -> Tensor:
    dim = index.dim() - 1
    if index.numel() == index.shape[dim]:
        return src.index_select(dim, index.reshape(-1))
    return src.gather(dim, along(index.long(), resized(src.shape, dim, index.shape[dim])))


def _divided(sums: Tensor, counts: Tensor) -> Tensor:
    """Unlike `scatter_mean`, a segment's mean of integers is rounded toward zero."""
    rounding = None if sums.is_floating_point() else "trunc"
    means = torch.div(sums, along(counts.clamp(min=1), sums.shape), rounding_mode=rounding)
    return means.to(sums.dtype)


def _zeros_unless(out: Tensor | None, empty: Tensor, dim: int, size: int) -> Tensor:
    """The result for a src without values, which still takes part in the backward pass."""
    if out is None:
        out = empty.new_zeros(resized(empty.shape, dim, size))
    return out.add_(empty.sum(dtype=empty.dtype))


def _expect_output(out: Tensor, like: Tensor, dim: int) -> Tensor:
    _expect_alike(out, like, resized(like.shape, dim, out.size(dim)))
    return out


def _written(out: Tensor | None, result: Tensor) -> Tensor:
    if out is None:
        return result
    _expect_alike(out, result, list(result.shape))
    return out.copy_(result)


def _expect_alike(out: Tensor, like: Tensor, shape: list[int]) -> None:
    if (list(out.shape), out.dtype, out.device) != (shape, like.dtype, like.device):
        raise bad_argument(
            f"out is {described(out)}.", f"Give {like.dtype} {shape} on {like.device}."
        )
