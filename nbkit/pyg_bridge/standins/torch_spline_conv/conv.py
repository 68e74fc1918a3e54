"""torch_spline_conv's functions. They are TorchScript, so they call through `torch.ops`."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.ops import splines
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("torch_spline_conv")
_OPERATORS.define(
    "spline_basis(Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree) "
    "-> (Tensor, Tensor)"
)(splines.spline_basis)
_OPERATORS.define(
    "spline_weighting(Tensor x, Tensor weight, Tensor basis, Tensor weight_index) -> Tensor"
)(splines.spline_weighting)


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    """The values and the numbers of the B-splines that are not zero at each row of `pseudo`."""
    both: tuple[Tensor, Tensor] = torch.ops.torch_spline_conv.spline_basis(
        pseudo, kernel_size, is_open_spline, degree
    )
    return both


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Each row of `x` times its own blend of the matrices in `weight`."""
    out: Tensor = torch.ops.torch_spline_conv.spline_weighting(x, weight, basis, weight_index)
    return out


def spline_conv(
    x: Tensor,
    edge_index: Tensor,
    pseudo: Tensor,
    weight: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int = 1,
    norm: bool = True,
    root_weight: Optional[Tensor] = None,
    bias: Optional[Tensor] = None,
) -> Tensor:
    """SplineCNN's convolution. Messages go from the second row of `edge_index` to the first."""
    if x.dim() == 1:
        x = x[:, None]
    if pseudo.dim() == 1:
        pseudo = pseudo[:, None]
    targets, sources = edge_index[0], edge_index[1]
    basis, weight_index = spline_basis(pseudo, kernel_size, is_open_spline, degree)
    messages = spline_weighting(x[sources], weight, basis, weight_index)
    out = _summed(messages, targets, len(x))
    if norm:
        out = out / _summed(messages.new_ones(len(messages), 1), targets, len(x)).clamp(min=1)
    if root_weight is not None:
        out = out + x @ root_weight
    return out if bias is None else out + bias


def _summed(messages: Tensor, targets: Tensor, count: int) -> Tensor:
    out = messages.new_zeros(count, messages.size(1))
    return out.scatter_add_(0, targets[:, None].expand_as(messages), messages)
