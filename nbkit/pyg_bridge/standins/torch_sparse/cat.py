"""Join SparseTensors one above another, side by side, along the diagonal, or by their values."""

from typing import TYPE_CHECKING, Any, Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor

if not TYPE_CHECKING:
    from torch.jit import _overload as overload
else:
    from typing import overload


@overload
def cat(tensors: list[SparseTensor], dim: int) -> SparseTensor: ...
@overload
def cat(tensors: list[SparseTensor], dim: tuple[int, int]) -> SparseTensor: ...
@overload
def cat(tensors: list[SparseTensor], dim: list[int]) -> SparseTensor: ...
def cat(tensors: list[SparseTensor], dim: Any) -> SparseTensor:
    """A `dim` of (0, 1) gives a block-diagonal matrix."""
    assert len(tensors) > 0, "Give at least one matrix."
    if isinstance(dim, int):
        return _along(tensors, dim)
    else:  # TorchScript compiles only the branch that fits the type
        assert sorted(dim) == [0, 1], "dim must be an integer or (0, 1)."
        return cat_diag(tensors)


def cat_first(tensors: list[SparseTensor]) -> SparseTensor:
    return _joined(tensors, True, False, ["rowcount"])


def cat_second(tensors: list[SparseTensor]) -> SparseTensor:
    return _joined(tensors, False, True, ["colptr", "colcount"])


def cat_diag(tensors: list[SparseTensor]) -> SparseTensor:
    return _joined(tensors, True, True, tensors[0].storage.cached_keys())


def _along(tensors: list[SparseTensor], dim: int) -> SparseTensor:
    axes = tensors[0].dim()
    if dim < -axes or dim >= axes:
        raise IndexError(f"A matrix of {axes} axes has no axis {dim}.")
    if dim % axes < 2:
        return cat_first(tensors) if dim % axes == 0 else cat_second(tensors)
    value = _values(tensors, dim % axes - 1)
    assert value is not None, "Every matrix needs values."
    return tensors[0].set_value(value, "coo")


def _joined(tensors: list[SparseTensor], down: bool, across: bool, keys: list[str]) -> SparseTensor:
    """The result keeps those of the cached layouts in `keys` that every part has."""
    parts = [tensor.storage for tensor in tensors]
    counts = [part.col().numel() for part in parts]
    row, rows = _shifted([p.row() for p in parts], [p.sparse_size(0) for p in parts], counts, down)
    col, columns = _shifted(
        [p.col() for p in parts], [p.sparse_size(1) for p in parts], counts, across
    )
    sizes: tuple[Optional[int], Optional[int]] = (rows, columns)
    out = SparseTensor(row, None, col, _values(tensors, 0), sizes, down, True)
    for key in keys:
        if all([key in part.cached_keys() for part in parts]):  # noqa: C419
            out.storage.cache_([key])
    return out


def _shifted(
    indices: list[Tensor], sizes: list[int], counts: list[int], are_apart: bool
) -> tuple[Tensor, int]:
    """All the parts' indices along one axis, and the length of that axis."""
    joined = torch.cat(indices)
    if not are_apart:
        return joined, max(sizes)
    firsts = torch.tensor([0] + sizes[:-1], device="cpu").cumsum(0)  # noqa: RUF005
    shifts = firsts.repeat_interleave(torch.tensor(counts, device="cpu"))
    return joined.add_(shifts.to(joined.device)), sum(sizes)


def _values(tensors: list[SparseTensor], dim: int) -> Optional[Tensor]:
    if not all([tensor.has_value() for tensor in tensors]):  # noqa: C419
        return None
    return torch.cat([tensor.value_or_ones() for tensor in tensors], dim)
