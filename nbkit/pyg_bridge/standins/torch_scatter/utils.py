"""torch_scatter's rules for the shapes of an index and of a result."""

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
