"""A SparseTensor times a dense tensor of [..., columns, width], or times another SparseTensor."""

# mypy: warn-return-any=False
# (`torch.ops` has no types, and TorchScript has no `cast`.)

from typing import TYPE_CHECKING, Any, Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor

if not TYPE_CHECKING:
    from torch.jit import _overload as overload
else:
    from typing import overload


@overload
def matmul(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor: ...
@overload
def matmul(src: SparseTensor, other: SparseTensor, reduce: str = "sum") -> SparseTensor: ...
def matmul(src: SparseTensor, other: Any, reduce: str = "sum") -> Any:
    """`reduce` joins the terms of each result: sum or, with a dense tensor, mean, min or max."""
    if isinstance(other, Tensor):
        return spmm(src, other, reduce)
    elif isinstance(other, SparseTensor):
        return spspmm(src, other, reduce)
    else:
        raise ValueError("Multiply a SparseTensor by a Tensor or a SparseTensor.")


def spmm(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor:
    if reduce in ("sum", "add"):
        return spmm_sum(src, other)
    if reduce == "mean":
        return spmm_mean(src, other)
    if reduce == "min":
        return spmm_min(src, other)[0]
    if reduce == "max":
        return spmm_max(src, other)[0]
    raise ValueError(f"reduce cannot be '{reduce}'. Use sum, add, mean, min or max.")


def spmm_sum(src: SparseTensor, other: Tensor) -> Tensor:
    rowptr, col, value = _csr_for(src, other)
    return torch.ops.torch_sparse.spmm_sum(None, rowptr, col, value, None, None, other)


def spmm_mean(src: SparseTensor, other: Tensor) -> Tensor:
    rowptr, col, value = _csr_for(src, other)
    return torch.ops.torch_sparse.spmm_mean(None, rowptr, col, value, None, None, None, other)


def spmm_min(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    rowptr, col, value = _csr_for(src, other)
    return torch.ops.torch_sparse.spmm_min(rowptr, col, value, other)


def spmm_max(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    rowptr, col, value = _csr_for(src, other)
    return torch.ops.torch_sparse.spmm_max(rowptr, col, value, other)


def _csr_for(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor, Optional[Tensor]]:
    rowptr, col, value = src.csr()
    return rowptr, col, None if value is None else value.to(other.dtype)


def spspmm(src: SparseTensor, other: SparseTensor, reduce: str = "sum") -> SparseTensor:
    if reduce in ("mean", "min", "max"):
        raise NotImplementedError("The product of two sparse matrices can only be a sum.")
    if reduce not in ("sum", "add"):
        raise ValueError(f"reduce cannot be '{reduce}'. Use sum.")
    return spspmm_sum(src, other)


def spspmm_sum(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    """It has values if either has. As in the compiled package, they have no gradient."""
    if src.size(1) != other.size(0):
        raise RuntimeError(f"A matrix of {src.sizes()} cannot multiply one of {other.sizes()}.")
    if src.device().type == "cuda":  # torch has a kernel there, and ours runs on the host
        a, b = (
            src.detach().to_torch_sparse_coo_tensor(),
            other.detach().to_torch_sparse_coo_tensor(),
        )
        out = src.from_torch_sparse_coo_tensor(torch.sparse.mm(a, b))
    else:
        (rowptr_a, col_a, _), (rowptr_b, col_b, _) = src.csr(), other.csr()
        value_a, value_b = src.value_or_ones(other.dtype()), other.value_or_ones(src.dtype())
        rowptr, col, value = torch.ops.torch_sparse.spspmm_sum(
            rowptr_a, col_a, value_a, rowptr_b, col_b, value_b, other.size(1)
        )
        sizes: tuple[Optional[int], Optional[int]] = (src.size(0), other.size(1))
        out = SparseTensor(None, rowptr, col, value, sizes, True, True)
    return out if src.has_value() or other.has_value() else out.set_value_(None)


spmm_add, spspmm_add = spmm_sum, spspmm_sum
