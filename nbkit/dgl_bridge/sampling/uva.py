"""UVA by an equivalent route.

With unified virtual addressing, a GPU samples a graph that is pinned in host memory, and reads its
features there. That is only a matter of speed. Here the host samples and gathers, and the results
are copied to the device, so pinning is just a mark that lets DGL take node IDs from a device.
"""

from __future__ import annotations

import copy
from typing import Any
from weakref import WeakValueDictionary

import dgl
import torch
from dgl import backend
from dgl.heterograph_index import HeteroGraphIndex
from dgl.utils import recursive_apply
from torch import Tensor

from nbkit.errors import Finding, refuse_if_strict
from nbkit.hooks.cuda.mapping import mapped
from nbkit.hooks.notices import notify
from nbkit.hooks.patches import Patches

PATCHES = Patches("Sample and gather on the host in place of UVA and the GPU cache.")

_PINNED = "_nbkit_pinned"


_NEEDS_CUDA = Finding(
    "dgl-not-covered",
    "UVA and the GPU cache need DGL's CUDA build.",
    "Leave out use_uva, gpu_cache and pin_memory_(). Give SparseAdam use_uva=False.",
)


def announce() -> None:
    refuse_if_strict(_NEEDS_CUDA)
    notify(
        "uva",
        f"{_NEEDS_CUDA.summary} So the CPU samples, and each batch is copied to the device. The "
        "results are equivalent.",
    )


def sample_on_the_host(options: dict[str, Any]) -> None:
    """Change the options of a DataLoader(use_uva=True)."""
    announce()
    options["use_uva"] = False
    options["indices"] = _on_host(options["indices"])
    if options["device"] is None:
        options["device"] = mapped("cuda")
    sampler = options["graph_sampler"]
    if getattr(sampler, "reverse_eids", None) is not None:
        options["graph_sampler"] = sampler = copy.copy(sampler)
        sampler.reverse_eids = _on_host(sampler.reverse_eids)


def _on_host(ids: Any) -> Any:
    if isinstance(ids, (Tensor, dict)):
        return recursive_apply(ids, lambda part: part.cpu() if torch.is_tensor(part) else part)
    return ids


@PATCHES.around(HeteroGraphIndex, "pin_memory_")
def _pin_graph(original: Any, index: Any) -> Any:
    announce()
    index.__dict__[_PINNED] = True
    return index


@PATCHES.around(HeteroGraphIndex, "pin_memory")
def _pinned_copy(original: Any, index: Any) -> Any:
    return index if index.is_pinned() else index.copy_to(index.ctx).pin_memory_()


@PATCHES.around(HeteroGraphIndex, "unpin_memory_")
def _unpin_graph(original: Any, index: Any) -> Any:
    index.__dict__.pop(_PINNED, None)
    return index


@PATCHES.around(HeteroGraphIndex, "is_pinned")
def _graph_is_pinned(original: Any, index: Any) -> bool:
    return _PINNED in index.__dict__


class _Pin:
    """A tensor counts as pinned for as long as its caller keeps this."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        _pins[tensor.data_ptr()] = self

    def unpin_memory_(self) -> None:
        _pins.pop(self.tensor.data_ptr(), None)


_pins: WeakValueDictionary[int, _Pin] = WeakValueDictionary()


@PATCHES.around(dgl.utils, "pin_memory_inplace")
def _pin_tensor(original: Any, tensor: Tensor) -> _Pin:
    announce()
    return _Pin(tensor)


@PATCHES.around(backend, "is_pinned")
def _tensor_is_pinned(original: Any, input: Tensor) -> bool:
    return input.is_cpu and (input.data_ptr() in _pins or original(input))


@PATCHES.around(dgl.utils, "gather_pinned_tensor_rows")
def _gather_pinned(original: Any, tensor: Tensor, rows: Tensor) -> Tensor:
    """DGL also turns to this by itself whenever a feature happens to be pinned."""
    return tensor.index_select(0, rows.cpu()).to(rows.device)


@PATCHES.around(dgl.utils, "scatter_pinned_tensor_rows")
def _scatter_pinned(original: Any, dest: Tensor, rows: Tensor, source: Tensor) -> None:
    dest[rows.cpu().long()] = source.cpu()


# A GPUCache that holds nothing: every key is missing, so the caller fetches it.


@PATCHES.around(dgl.cuda.GPUCache, "__init__")
def _new_cache(
    original: Any, cache: Any, num_items: int, num_feats: int, idtype: Any = torch.int64
) -> None:
    announce()
    vars(cache).update(width=num_feats, idtype=idtype, total_miss=0, total_queries=0)


@PATCHES.around(dgl.cuda.GPUCache, "query")
def _query(original: Any, cache: Any, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cache.total_miss = cache.total_queries = cache.total_queries + len(keys)
    values = torch.zeros(len(keys), cache.width, device=keys.device)
    return values, torch.arange(len(keys), device=keys.device), keys.to(cache.idtype)


@PATCHES.around(dgl.cuda.GPUCache, "replace")
def _replace(original: Any, cache: Any, keys: Tensor, values: Tensor) -> None:
    pass
