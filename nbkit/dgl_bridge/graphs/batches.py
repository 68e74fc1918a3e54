"""Pool and edit a batch on a device without waiting for it.

The host made the batch, so it has the graphs' sizes and the structure. Only features need the
device, and DGL moves and indexes those lazily.
"""

from __future__ import annotations

import copy
from typing import Any

import dgl
import torch
from dgl import backend
from dgl.view import HeteroNodeView
from torch import Tensor

from nbkit.dgl_bridge.graphs.host_copies import known_on_host, remember
from nbkit.dgl_bridge.graphs.placement import claiming, device_of, on_host
from nbkit.hooks.patches import Patches

PATCHES = Patches("Pool and edit a batch without reading back from its device.")

_SIZES = ("_batch_num_nodes", "_batch_num_edges")


@PATCHES.around(dgl.DGLGraph, "to")
def _to(original: Any, graph: Any, device: Any, **kwargs: Any) -> Any:
    moved = original(graph, device, **kwargs)
    if moved is not graph and device_of(moved._graph):
        for name in _SIZES:
            for kind, sizes in (getattr(graph, name) or {}).items():
                remember(getattr(moved, name)[kind], known_on_host(sizes).clone())
    return moved


@PATCHES.around(backend, "repeat")
def _repeat(original: Any, input: Tensor, repeats: Any, dim: int) -> Any:
    """torch would read the sum back to size the result."""
    if isinstance(repeats, Tensor) and (counts := known_on_host(repeats)) is not repeats:
        total = int(counts.sum()) if len(counts) == input.shape[dim] else None
        return torch.repeat_interleave(input, repeats, dim, output_size=total)
    return original(input, repeats, dim)


@PATCHES.around(HeteroNodeView, "__call__")
def _nodes(original: Any, view: Any, ntype: Any = None) -> Any:
    """`add_self_loop` adds edges between these."""
    nodes = original(view, ntype)
    if not nodes.is_cpu:
        remember(nodes, torch.arange(len(nodes), dtype=nodes.dtype, device="cpu"))
    return nodes


def _structure_on_host(graph: Any) -> Any:
    """The same graph for DGL's edits, but its features stay where they are."""
    twin = copy.copy(graph)
    twin._graph = on_host(graph._graph)
    for name in _SIZES:
        if sizes := getattr(graph, name):
            setattr(twin, name, {kind: known_on_host(each).cpu() for kind, each in sizes.items()})
    return twin


def _ids_on_host(graph: Any, ids: Any) -> Any:
    return known_on_host(dgl.utils.prepare_tensor(graph, ids, "u")).cpu()


@PATCHES.around(dgl.DGLGraph, "add_edges")
def _add_edges(
    original: Any, graph: Any, u: Any, v: Any, data: Any = None, etype: Any = None
) -> Any:
    device = device_of(graph._graph)
    if device is None or not (
        isinstance(u, Tensor) and isinstance(v, Tensor) and len(u) and len(v)
    ):
        return original(graph, u, v, data, etype)
    ends = [_ids_on_host(graph, ids) for ids in (u, v)]
    twin = _structure_on_host(graph)
    original(twin, *ends, data, etype)
    graph._graph = claiming(device, twin._graph)
    return graph._reset_cached_info()


@PATCHES.around(dgl.DGLGraph, "remove_edges")
def _remove_edges(
    original: Any, graph: Any, eids: Any, etype: Any = None, store_ids: bool = False
) -> None:
    if device_of(graph._graph) is None:
        original(graph, eids, etype, store_ids)
        return
    twin = _structure_on_host(graph)
    original(
        twin, _ids_on_host(graph, eids) if isinstance(eids, Tensor) else eids, etype, store_ids
    )
    vars(graph).update(vars(twin.to(graph.device)))


@PATCHES.around(dgl.DropEdge, "__call__")
def _drop_edges(original: Any, transform: Any, g: Any) -> Any:
    if device_of(g._graph) is None:
        return original(transform, g)
    return original(transform, _structure_on_host(g)).to(g.device)
