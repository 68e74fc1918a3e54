"""Softmax, log-sum-exp and the standard deviation within the groups of an index.

No result depends on the maximum that is subtracted for safety, so no gradient goes through it.
"""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.sums import broadcast, group_sizes, output_shape, scatter_sum
from nbkit.pyg_bridge.standins.torch_scatter.scatter import scatter_max


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: Optional[int] = None
) -> Tensor:
    shifted, count = _below_the_maximum(src, index, dim, dim_size)
    weights = shifted.exp_()
    return weights / _spread(scatter_sum(weights, index, dim, None, count), index, dim, src)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: Optional[int] = None
) -> Tensor:
    shifted, count = _below_the_maximum(src, index, dim, dim_size)
    totals = scatter_sum(shifted.exp(), index, dim, None, count)
    return shifted - _spread((totals + eps).log(), index, dim, src)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    eps: float = 1e-12,
) -> Tensor:
    """An empty group gives 0, or keeps its value in `out`."""
    _expect_floats(src)
    shape = output_shape(src, index, dim, dim_size if out is None else out.size(dim))
    top = scatter_max(src.detach(), index, dim, src.new_full(shape, -torch.inf))[0]
    shifted = src - _spread(top, index, dim, src)
    weights = shifted.masked_fill(shifted.isnan(), -torch.inf).exp()
    earlier = None if out is None else (out - top).exp().clone()
    result = (scatter_sum(weights, index, dim, earlier, shape[dim]) + eps).log() + top
    if out is None:
        return result.nan_to_num(neginf=0.0)
    return out.copy_(torch.where(result.isfinite(), result, out))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Optional[Tensor] = None,
    dim_size: Optional[int] = None,
    unbiased: bool = True,
) -> Tensor:
    """A given `out` collects the squared deviations, and is not the result."""
    sums = scatter_sum(src, index, dim, None, dim_size if out is None else out.size(dim))
    counts = group_sizes(src, index, dim, sums)
    deviations = src - _spread(sums / counts, index, dim, src)
    squares = scatter_sum(deviations * deviations, index, dim, out, sums.size(dim))
    freedom = (counts - 1).clamp(min=1) if unbiased else counts
    return (squares / (freedom + 1e-6)).sqrt()


def _below_the_maximum(
    src: Tensor, index: Tensor, dim: int, dim_size: Optional[int]
) -> tuple[Tensor, int]:
    """Each value less its group's maximum, and the number of groups."""
    _expect_floats(src)
    top = scatter_max(src.detach(), index, dim, None, dim_size)[0]
    return src - _spread(top, index, dim, src), top.size(dim)


def _spread(by_group: Tensor, index: Tensor, dim: int, src: Tensor) -> Tensor:
    return by_group.gather(dim, broadcast(index, src, dim))


def _expect_floats(src: Tensor) -> None:
    if not src.is_floating_point():
        raise ValueError("src holds integers, and this needs floating point. Use src.float().")
