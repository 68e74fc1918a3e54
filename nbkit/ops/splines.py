"""The B-spline kernels of SplineCNN (Fey et al., 2018), on any device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from nbkit.errors import bad_argument


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """The B-splines that are not zero at each row of `pseudo`, in [0, 1]: values and numbers.

    Both are (edges, (degree + 1) ** coordinates), and count fastest along the first coordinate.
    """
    if degree not in (1, 2, 3):
        raise bad_argument(f"Splines of degree {degree} are not supported.", "Use 1, 2 or 3.")
    if pseudo.dim() != 2 or not pseudo.shape[1:] == kernel_size.shape == is_open.shape:
        raise bad_argument(
            f"pseudo has shape {tuple(pseudo.shape)}, kernel_size {tuple(kernel_size.shape)} and "
            f"is_open_spline {tuple(is_open.shape)}.",
            "Give (edges, coordinates), and two vectors with one entry for each coordinate.",
        )
    sizes = kernel_size.tolist()
    if min(sizes, default=1) < 1:
        raise bad_argument(f"kernel_size is {sizes}.", "Every size must be at least 1.")

    position = pseudo * (kernel_size - degree * is_open.long()).to(pseudo)
    values = _pieces(position - position.detach().floor(), degree)
    knots = position.detach().long()[..., None] + torch.arange(degree + 1, device=pseudo.device)
    basis, index = pseudo.new_ones(len(pseudo), 1), knots.new_zeros(len(pseudo), 1)
    stride = 1
    for axis, size in enumerate(sizes):
        basis = (values[:, axis, :, None] * basis[:, None]).flatten(1)
        index = (knots[:, axis, :, None].fmod(size) * stride + index[:, None]).flatten(1)
        stride *= size
    return basis, index


def _pieces(t: Tensor, degree: int) -> Tensor:
    """The uniform B-splines at `t` within one interval, along a new axis, by de Boor's rule."""
    pieces = [1 - t, t]
    for n in range(2, degree + 1):
        rising = [(t + (n - 1 - i)) / n * piece for i, piece in enumerate(pieces)]
        falling = [piece - part for piece, part in zip(pieces, rising)]
        pieces = [falling[0], *map(torch.add, rising, falling[1:]), rising[-1]]
    return torch.stack(pieces, dim=-1)


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Tensor:
    """out[e] = sum(basis[e, s] * x[e] @ weight[index[e, s]] for each s)"""
    if (
        (x.dim(), weight.dim(), basis.dim()) != (2, 3, 2)
        or x.shape != (len(basis), weight.shape[1])
        or basis.shape != index.shape
    ):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (x, weight, basis, index))
        raise bad_argument(
            f"x, weight, basis and weight_index have shapes {shapes}.",
            "Give (edges, in), (kernels, in, out), (edges, splines) and (edges, splines).",
        )
    if ((index < 0) | (index >= len(weight))).any():
        raise bad_argument(
            f"weight_index runs from {int(index.amin())} to {int(index.amax())}, "
            f"but there are {len(weight)} kernels.",
            "Scale the pseudo-coordinates to [0, 1], and give weight a matrix for each kernel.",
        )
    out: Tensor = _Weighting.apply(x.to(weight.dtype), weight, basis.to(weight.dtype), index)
    return out


class _Weighting(torch.autograd.Function):
    """One matrix product for each kernel. The backward pass gathers its rows again, so nothing of
    the size of (edges, splines, features) is ever stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, basis: Tensor, index: Tensor) -> Tensor:
        kernels, slots = index.reshape(-1).int().sort(stable=True)
        bounds = torch.arange(len(weight) + 1, dtype=torch.int32, device=x.device)
        ctx.ptr = torch.searchsorted(kernels, bounds).tolist()
        ctx.save_for_backward(x, weight, basis, slots)
        out = x.new_zeros(len(x), weight.shape[2])
        with torch._C._DisableAutocast():
            for kernel, _, edges, scale in _by_kernel(basis, slots, ctx.ptr):
                out.index_add_(0, edges, (x.index_select(0, edges) * scale) @ weight[kernel])
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, basis, slots = ctx.saved_tensors
        grad_x, grad_weight, grad_basis = (
            tensor.new_zeros(tensor.shape) if is_needed else None
            for tensor, is_needed in zip((x, weight, basis), ctx.needs_input_grad)
        )
        with torch._C._DisableAutocast():
            for kernel, places, edges, scale in _by_kernel(basis, slots, ctx.ptr):
                rows, pulls = x.index_select(0, edges), grad.index_select(0, edges)
                if grad_weight is not None:
                    grad_weight[kernel] = (rows * scale).T @ pulls
                if grad_x is not None or grad_basis is not None:
                    pulls = pulls @ weight[kernel].T
                if grad_x is not None:
                    grad_x.index_add_(0, edges, pulls * scale)
                if grad_basis is not None:
                    grad_basis.view(-1).index_add_(0, places, (pulls * rows).sum(1))
        return grad_x, grad_weight, grad_basis, None


def _by_kernel(
    basis: Tensor, slots: Tensor, ptr: list[int]
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """Each kernel in use: its places in the flattened basis, their edges and their values."""
    edges = slots.div(max(basis.shape[1], 1), rounding_mode="trunc")
    scales = basis.reshape(-1, 1).index_select(0, slots)
    for kernel, (start, end) in enumerate(zip(ptr, ptr[1:])):
        if start < end:
            yield kernel, slots[start:end], edges[start:end], scales[start:end]
