"""Reductions by an index in any order. A given `out` joins the reduction, and is written to."""

# mypy: warn-return-any=False
# (`torch.ops` has no types, and TorchScript has no `cast`.)

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.sums import scatter_mean, scatter_sum

scatter_add = scatter_sum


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
