"""torch_scatter's shapes, sums and means, which are plain torch and TorchScript."""

from typing import Optional

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. A vector lies along `dim`, and others on the first axes."""
    before = 0
    if src.dim() == 1:
        before = max(dim + other.dim() if dim < 0 else dim, 0)
    after = other.dim() - before - src.dim()
    if before > 0 or after > 0:
        src = src.view([1] * before + list(src.shape) + [1] * after)
    return src.expand(other.shape)


def output_shape(src: Tensor, index: Tensor, dim: int, dim_size: Optional[int]) -> list[int]:
    shape = list(src.shape)
    if dim_size is not None:
        shape[dim] = dim_size
    else:
        shape[dim] = int(index.max()) + 1 if src.numel() > 0 else 0
    return shape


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
