"""Reductions by an index in any order. A given `out` joins the reduction, and is written to."""

# mypy: warn-return-any=False
# (`torch.ops` has no types, and TorchScript has no `cast`.)

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_scatter.utils import broadcast, output_shape


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    groups = broadcast(index, src, dim)
    if out is None:
        out = src.new_zeros(output_shape(src, index, dim, dim_size))
    return out.scatter_add_(dim, groups, src)


scatter_add = scatter_sum


def group_sizes(src: Tensor, index: Tensor, dim: int, result: Tensor) -> Tensor:
    """For each entry of `result`, how many values went to it, or 1 if none did."""
    axis = min(dim + src.dim() if dim < 0 else dim, index.dim() - 1)
    counts = scatter_sum(src.new_ones(index.shape), index, axis, None, result.size(dim))
    return broadcast(counts.clamp(min=1), result, dim)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    """The mean of integers is rounded down."""
    sums = scatter_sum(src, index, dim, out, dim_size)
    rounding = None if sums.is_floating_point() else "floor"
    return sums.div_(group_sizes(src, index, dim, sums), rounding_mode=rounding)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> Tensor:
    """An empty group gives 1."""
    return torch.ops.torch_scatter.scatter_mul(src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    """The minima and their places. An empty group gives 0 and `src.size(dim)`."""
    return torch.ops.torch_scatter.scatter_min(src, index, dim, out, dim_size)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
) -> tuple[Tensor, Tensor]:
    """The maxima and their places. An empty group gives 0 and `src.size(dim)`."""
    return torch.ops.torch_scatter.scatter_max(src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the values of `src` that have one index along `dim`."""
    if reduce in ("sum", "add"):
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "max":
        return scatter_max(src, index, dim, out, dim_size)[0]
    if reduce == "min":
        return scatter_min(src, index, dim, out, dim_size)[0]
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    raise ValueError(f"reduce cannot be '{reduce}'. Use sum, add, mul, mean, min or max.")
