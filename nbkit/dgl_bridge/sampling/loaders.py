"""DGL's data loaders and samplers, which take any device not named "cuda" for the CPU.

For a graph on the host, a thread samples and copies the next batch during the training step.
"""

from __future__ import annotations

import inspect
import os
from typing import Any, NoReturn

import dgl
import torch
from dgl.dataloading import NeighborSampler
from dgl.storages.pytorch_tensor import PyTorchTensorStorage
from torch import Tensor

from nbkit.dgl_bridge.sampling import uva
from nbkit.dgl_bridge.sampling.neighbors import sampling_device
from nbkit.dgl_bridge.uncovered import refusal
from nbkit.errors import bad_argument
from nbkit.hooks.cuda.mapping import mapped
from nbkit.hooks.patches import Patches

PATCHES = Patches("Load sampled batches onto any device.")

_OPTIONS = list(inspect.signature(dgl.dataloading.DataLoader.__init__).parameters)[1:-1]


@PATCHES.around(dgl.dataloading.DataLoader, "__init__")
def _new_loader(original: Any, loader: Any, *args: Any, **options: Any) -> None:
    options.update(zip(_OPTIONS, args))
    options["device"] = mapped(options.get("device"))
    graph = options.get("graph")
    on_device = isinstance(graph, dgl.DGLGraph) and graph.device.type != "cpu"
    if on_device and options.get("num_workers"):
        raise bad_argument(
            f"num_workers must be 0 for a graph on {options['graph'].device}.",
            "To sample in workers, keep the graph on the CPU and give the DataLoader a device.",
        )
    if options.pop("gpu_cache", None):
        uva.announce()
    # This also builds the kernels before any worker or thread needs them.
    is_ours = _draws_nothing_from_libdgl(options.get("graph_sampler")) and sampling_device(graph)
    if options.get("use_uva") and not on_device:
        uva.sample_on_the_host(options)
        if not is_ours and not options.get("use_prefetch_thread"):  # UVA has none
            options["use_prefetch_thread"] = False
    wants_thread, wants_stream = map(options.get, ("use_prefetch_thread", "use_alternate_streams"))
    if options["device"] is not None and torch.device(options["device"]).type != "cuda":
        options.update(use_prefetch_thread=None, pin_prefetcher=None)  # DGL has these for CUDA only
    original(loader, **{**options, "use_alternate_streams": False})
    if on_device or not isinstance(graph, dgl.DGLGraph) or loader.device.type == "cpu":
        return
    loader.device = torch.empty(0, device=loader.device).device  # a thread has its own current one
    if wants_thread or (wants_thread is None and is_ours):
        loader.use_prefetch_thread = True
    # DGL allows a second stream only if libdgl shares torch's allocator. Here it allocates nothing.
    loader.use_alternate_streams = loader.device.type == "cuda" and wants_stream is not False


def _draws_nothing_from_libdgl(sampler: Any) -> bool:
    """`dgl.seed` does not reach libdgl's generator in another thread."""
    if isinstance(sampler, dgl.dataloading.base.EdgePredictionSampler):
        if isinstance(sampler.negative_sampler, dgl.dataloading.negative_sampler.GlobalUniform):
            return False
        sampler = sampler.sampler
    return isinstance(sampler, NeighborSampler)


if "DGL_PREFETCHER_TIMEOUT" not in os.environ:
    _PATIENCE = "Wait for a slow batch. The thread that samples reports its own errors."
    PATCHES.set(dgl.dataloading.dataloader, "prefetcher_timeout", None, _PATIENCE)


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
    @PATCHES.around(owner, name, f"Refuse {part} by name.")
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise refusal(part, used)


_refuse(dgl.distributed, "initialize", "DistDGL", "dgl.distributed.initialize")
for _class in ("DistGraph", "DistGraphServer", "DistTensor"):
    _refuse(getattr(dgl.distributed, _class), "__init__", "DistDGL", f"dgl.distributed.{_class}")
