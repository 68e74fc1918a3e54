"""The four primitives of PyG's that the fusion replaces.

TorchScript compiles `scatter`, `softmax` and `index2ptr` into the layers that call them, so those
are written in its subset of Python, and this module's annotations are evaluated.
"""

import sys
from types import FunctionType
from typing import Any, Optional, cast

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.index import index2ptr as pygs_index2ptr
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import _scatter, _softmax
from torch_geometric.utils import scatter as pygs_scatter
from torch_geometric.utils import softmax as pygs_softmax

from nbkit.backends.family import FLOATS
from nbkit.backends.plugins import TORCHS_OWN
from nbkit.explain import explain
from nbkit.hooks.patches import Patches
from nbkit.ops.transforms import is_tracing, is_transformed
from nbkit.pyg_bridge.fusion import decision, kernels
from nbkit.pyg_bridge.fusion.deferred import Deferred, real
from nbkit.pyg_bridge.fusion.extremes import extreme_of_rows
from nbkit.pyg_bridge.library import LIBRARY

PATCHES = Patches("Fuse message passing.")

_SUMS = {"add": "sum", "sum": "sum", "mean": "mean"}
_EXTREMES = {"max": "max", "amax": "max", "min": "min", "amin": "min"}


@PATCHES.around(MessagePassing, "_index_select_safe", "Defer the gathering of x_i and x_j.")
def _gather(original: Any, layer: Any, src: Tensor, index: Tensor) -> Any:
    if isinstance(index, Tensor) and src.dim() > 1 and not is_tracing():
        caller = sys._getframe(2)  # 1 is the patcher's wrapper
        pure = softmax, pygs_softmax, torch_geometric.utils
        deferred = decision.deferred_gather(layer, src, index, caller, pure)
        if deferred is not None:
            return deferred
    return original(layer, src, index)


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: Optional[int] = None, reduce: str = "sum"
) -> Tensor:
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        return _fused_scatter(src, index, dim, dim_size, reduce)
    out: Tensor = pygs_scatter(src, index, dim, dim_size, reduce)
    return out


def softmax(
    src: Tensor,
    index: Optional[Tensor] = None,
    ptr: Optional[Tensor] = None,
    num_nodes: Optional[int] = None,
    dim: int = 0,
) -> Tensor:
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        return _fused_softmax(src, index, ptr, num_nodes, dim)
    out: Tensor = pygs_softmax(src, index, ptr, num_nodes, dim)
    return out


def index2ptr(index: Tensor, size: Optional[int] = None) -> Tensor:
    if not torch.jit.is_scripting():  # type: ignore[attr-defined]
        return _offsets_on_device(index, size)
    out: Tensor = pygs_index2ptr(index, size)
    return out


def _offsets_on_device(index: Tensor, size: Optional[int]) -> Tensor:
    """torch_npu computes `_convert_indices_from_coo_to_csr` on the host."""
    if index.device.type in TORCHS_OWN or not LIBRARY.patcher.on:
        return cast(Tensor, pygs_index2ptr(index, size))
    if size is None:
        size = int(index.max()) + 1 if index.numel() else 0
    groups = torch.arange(size + 1, device=index.device)
    return torch.searchsorted(
        index.long().contiguous(), groups, out_int32=index.dtype is not torch.int64
    )


def _fused_scatter(src: Any, index: Any, dim: int, dim_size: Any, reduce: str) -> Tensor:
    if type(src) is Deferred:
        how = _SUMS.get(reduce) or (None if _has_torch_scatter(src) else _EXTREMES.get(reduce))
        if how and dim in (0, -src.ndim) and type(dim_size) is int:
            out = kernels.reduced(src, index, dim_size, how)
            if out is not None:
                return out
        explain(src.edges.layer, "PyG's own code", "no operator computes its messages")
        src = src.tensor()
    if reduce in _EXTREMES and _would_leave_device(src, index, dim):
        count = int(index.max()) + 1 if dim_size is None else dim_size
        out = extreme_of_rows(src.movedim(dim, 0), index, count, _EXTREMES[reduce])
        return out.movedim(0, dim).contiguous()
    out = pygs_scatter(src, index, dim, dim_size, reduce)
    return cast(Tensor, out)


def _fused_softmax(src: Any, index: Any, ptr: Any, num_nodes: Any, dim: int) -> Tensor:
    def compute(scores: Tensor) -> Tensor:
        out: Tensor = pygs_softmax(scores, index, ptr, num_nodes, dim)
        return out

    if type(src) is Deferred and ptr is None and dim == 0:
        return cast(Tensor, kernels.softmax(src, index, compute))
    return compute(real(src))


def _has_torch_scatter(src: Any) -> bool:
    """Whether PyG may give a maximum to torch_scatter, which has other rules for ties and NaN."""
    if not torch_geometric.typing.WITH_TORCH_SCATTER or not torch.is_grad_enabled():
        return False
    if type(src) is Deferred:
        return bool(_is_cuda_to_pyg(src.edges.edge_index))
    return bool(src.requires_grad and _is_cuda_to_pyg(src))


# Where "cuda" is mapped to another device, the answer depends on the module that asks.
_is_cuda_to_pyg = FunctionType((lambda x: x.is_cuda).__code__, {"__name__": _scatter.__name__})


def _would_leave_device(src: Any, index: Any, dim: int) -> bool:
    """torch_npu computes `scatter_reduce` on the host."""
    return (
        isinstance(src, Tensor)
        and src.device.type not in TORCHS_OWN
        and LIBRARY.patcher.on
        and src.dtype in (*FLOATS, torch.int32, torch.int64)
        and -src.dim() <= dim < src.dim()
        and index.shape == (src.shape[dim],)
        and src.numel() > 0
        and not (is_tracing() or is_transformed() or _has_torch_scatter(src))
    )


scatter.__doc__, softmax.__doc__ = pygs_scatter.__doc__, pygs_softmax.__doc__
PATCHES.set(_scatter, "scatter", scatter, "Reduce deferred messages, and keep maxima on an NPU.")
PATCHES.set(_softmax, "softmax", softmax, "Defer the softmax of attention scores.")
PATCHES.set(torch_geometric.index, "index2ptr", index2ptr, "Find offsets without leaving an NPU.")
