"""The methods of SparseTensor that only Python can call."""

from __future__ import annotations

from numbers import Integral
from textwrap import indent
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from nbkit.pyg_bridge.standins.torch_sparse.slicing import (
    index_select,
    masked_select,
    narrow,
    select,
)
from nbkit.pyg_bridge.standins.torch_sparse.storage import get_layout
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor, are_equal


def to(self: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
    cast = self if dtype is None else self.type(dtype, non_blocking)
    return cast if device is None else cast.to_device(device, non_blocking)


def cuda(self: SparseTensor, device: Any = None, non_blocking: bool = False) -> SparseTensor:
    return self.device_as(torch.empty(0).cuda(device), non_blocking)


def share_memory_(self: SparseTensor) -> SparseTensor:
    self.storage.share_memory_()
    return self


def is_shared(self: SparseTensor) -> bool:
    return bool(self.storage.is_shared())


def from_scipy(mat: Any, has_value: bool = True) -> SparseTensor:
    csr = mat.tocsr()
    rowptr, col = (torch.from_numpy(each.astype(np.int64)) for each in (csr.indptr, csr.indices))
    value = torch.from_numpy(csr.data) if has_value else None
    return SparseTensor(None, rowptr, col, value, csr.shape)


def to_scipy(
    self: SparseTensor, layout: str | None = None, dtype: torch.dtype | None = None
) -> sp.spmatrix:
    """`dtype` is for a matrix without values."""
    assert self.dim() == 2, "SciPy takes one number for each entry."
    layout, shape = get_layout(layout), self.sparse_sizes()
    first, second, value = getattr(self, layout)()
    data = (self.value_or_ones(dtype) if value is None else value).detach().cpu().numpy()
    first, second = first.cpu().numpy(), second.cpu().numpy()
    if layout == "coo":
        return sp.coo_matrix((data, (first, second)), shape)
    return (sp.csr_matrix if layout == "csr" else sp.csc_matrix)((data, second, first), shape)


def __eq__(self: SparseTensor, other: object) -> bool:
    if not isinstance(other, SparseTensor) or self.sizes() != other.sizes():
        return False
    return are_equal(self.csr(), other.csr())


def __getitem__(self: SparseTensor, index: Any) -> SparseTensor:
    """Each item acts on its own axis, so two vectors choose a block and not single entries."""
    items = list(index) if isinstance(index, tuple) else [index]
    gaps = [place for place, item in enumerate(items) if item is Ellipsis]
    skipped = self.dim() - (len(items) - 1) if gaps else 0
    if len(gaps) > 1 or skipped < 0:
        raise SyntaxError("Give at most one item for each axis, and at most one `...`.")
    for place, item in enumerate(items):
        if item is not Ellipsis:
            self = _part(self, place + skipped - 1 if gaps and place > gaps[0] else place, item)
    return self


def _part(src: SparseTensor, dim: int, item: Any) -> SparseTensor:
    if isinstance(item, Integral):
        return select(src, dim, int(item))
    if isinstance(item, slice):
        if item.step is not None:
            raise ValueError("A slice of a SparseTensor cannot have a step. Index with a vector.")
        start, stop, _ = item.indices(src.size(dim))
        return narrow(src, dim, start, max(stop - start, 0))
    if not isinstance(item, (torch.Tensor, np.ndarray, list, tuple)):
        raise SyntaxError(f"A {type(item).__name__} cannot index a SparseTensor.")
    chosen = torch.as_tensor(item, device=src.device())
    if chosen.dtype is torch.bool:
        return masked_select(src, dim, chosen)
    return index_select(src, dim, chosen if chosen.numel() else chosen.long())


def __repr__(self: SparseTensor) -> str:
    lines = [
        indent(f"{name}={tensor!r}", " " * 6).lstrip()
        for name, tensor in zip(("row", "col", "val"), self.coo())
        if tensor is not None
    ]
    lines.append(f"size={tuple(self.sizes())}, nnz={self.nnz()}, density={self.density():.2%}")
    opening = f"{type(self).__name__}("
    return opening + indent(",\n".join(lines), " " * len(opening)).lstrip() + ")"
