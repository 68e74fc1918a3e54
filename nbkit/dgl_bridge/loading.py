"""DGL's data loaders, which take any device that is not named "cuda" for the CPU."""

from __future__ import annotations

from typing import Any, NoReturn

import dgl
import torch
from dgl.heterograph_index import HeteroGraphIndex
from dgl.storages.pytorch_tensor import PyTorchTensorStorage
from torch import Tensor

from nbkit.dgl_bridge.patches import PATCHES
from nbkit.dgl_bridge.uncovered import refusal
from nbkit.errors import bad_argument


@PATCHES.around(dgl.dataloading.DataLoader, "__init__")
def _new_loader(original: Any, loader: Any, graph: Any, *args: Any, **options: Any) -> None:
    if options.get("use_uva"):
        raise refusal("UVA", "DataLoader(use_uva=True)")
    on_device = isinstance(graph, dgl.DGLGraph) and graph.device.type != "cpu"
    if on_device and options.get("num_workers"):
        raise bad_argument(
            f"num_workers must be 0 for a graph on {graph.device}.",
            "To sample in workers, keep the graph on the CPU and give the DataLoader a device.",
        )
    original(loader, graph, *args, **options)


@PATCHES.around(PyTorchTensorStorage, "fetch")
def _fetch(
    original: Any,
    feature: Any,
    indices: Tensor,
    device: Any,
    pin_memory: bool = False,
    **kwargs: Any,
) -> Any:
    if feature.storage.is_cpu:
        return original(feature, indices.cpu(), device, pin_memory, **kwargs)
    return feature.storage.index_select(0, indices.to(feature.storage.device)).to(device, **kwargs)


@PATCHES.around(dgl.utils, "gather_pinned_tensor_rows")
def _gather_pinned(original: Any, tensor: Tensor, rows: Tensor) -> Tensor:
    """DGL turns to this by itself whenever a feature happens to be pinned."""
    return tensor.index_select(0, rows.cpu()).to(rows.device)


# Samplers leave out edges with a Filter, which libdgl has only for CUDA.


def _remember(edge_filter: Any, ids: Tensor) -> None:
    edge_filter.ids = ids


def _included(edge_filter: Any, test: Tensor) -> Tensor:
    return torch.where(torch.isin(test, edge_filter.ids))[0].to(test.dtype)


def _excluded(edge_filter: Any, test: Tensor) -> Tensor:
    return torch.where(torch.isin(test, edge_filter.ids, invert=True))[0].to(test.dtype)


PATCHES.set(dgl.utils.Filter, "__init__", _remember)
PATCHES.set(dgl.utils.Filter, "find_included_indices", _included)
PATCHES.set(dgl.utils.Filter, "find_excluded_indices", _excluded)


def _refuse(owner: Any, name: str, part: str, used: str) -> None:
    @PATCHES.around(owner, name)
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise refusal(part, used)


_refuse(HeteroGraphIndex, "pin_memory_", "UVA", "pin_memory_()")
_refuse(HeteroGraphIndex, "pin_memory", "UVA", "pin_memory()")
_refuse(dgl.utils, "pin_memory_inplace", "UVA", "pin_memory_inplace()")
_refuse(dgl.utils, "scatter_pinned_tensor_rows", "UVA", "scatter_pinned_tensor_rows()")
_refuse(dgl.cuda.GPUCache, "__init__", "UVA", "GPUCache")
_refuse(dgl.distributed, "initialize", "DistDGL", "dgl.distributed.initialize")
for _class in ("DistGraph", "DistGraphServer", "DistTensor"):
    _refuse(getattr(dgl.distributed, _class), "__init__", "DistDGL", f"dgl.distributed.{_class}")
