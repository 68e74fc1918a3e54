"""Reductions of a SparseTensor's stored entries. A row or column without any gives 0, except that
the mean, min and max of a matrix without values are 1 everywhere."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor


def reduction(src: SparseTensor, dim: Optional[int] = None, reduce: str = "sum") -> Tensor:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        raise ValueError(f"reduce cannot be '{reduce}'. Use sum, add, mean, min or max.")
    value, is_sum = src.storage.value(), reduce in ("sum", "add")
    if dim is None:
        if value is None:
            return torch.full(
                [], src.nnz() if is_sum else 1, dtype=src.dtype(), device=src.device()
            )
        return _dense(value, None, reduce)
    axis = dim + src.dim() if dim < 0 else dim
    if axis < 0 or (axis > 1 and value is None):
        raise ValueError(f"A matrix of {src.dim()} axes has no axis {dim}.")
    if value is None:
        counts = src.storage.colcount() if axis == 0 else src.storage.rowcount()
        return (counts if is_sum else torch.ones_like(counts)).to(src.dtype())
    if axis > 1:
        return _dense(value, axis - 1, reduce)
    if axis == 0:
        out: Tensor = torch.ops.torch_sparse.reduce_columns(
            value, src.storage.col(), src.size(1), reduce
        )
    else:
        out = torch.ops.torch_sparse.reduce_rows(value, src.storage.rowptr(), reduce)
    return out


def _dense(value: Tensor, dim: Optional[int], reduce: str) -> Tensor:
    if reduce == "mean":
        return value.mean() if dim is None else value.mean(dim)
    if reduce == "min":
        return value.min() if dim is None else value.min(dim)[0]
    if reduce == "max":
        return value.max() if dim is None else value.max(dim)[0]
    return value.sum() if dim is None else value.sum(dim)


def sum(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, "sum")


def mean(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, "mean")


def min(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, "min")


def max(src: SparseTensor, dim: Optional[int] = None) -> Tensor:
    return reduction(src, dim, "max")
