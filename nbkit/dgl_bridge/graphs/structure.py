"""What a training step asks about a graph, computed once and cached on the device.

DGL's graph index never changes (an edit makes a new one), so results are cached on the index.
"""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

from nbkit.csr import MOST_NODES
from nbkit.dgl_bridge.graphs.blocks import BlockIndex, grouped_graph
from nbkit.dgl_bridge.graphs.placement import device_of, on_host
from nbkit.graph import Graph
from nbkit.hooks.patches import Patches
from nbkit.ops.graph_cache import cached

PATCHES = Patches("Cache a graph's edges and degrees on its device.")

_IS_RELATION = "_nbkit_is_relation"
# A larger graph is one that stays, so it can wait once for the device to sort its edges.
_MOST_EDGES_GROUPED_ON_HOST = 2**22


@cached
def node_types(index: Any) -> list[tuple[int, int]]:
    """The numbers of each relation's source type and destination type."""
    types = index.metagraph
    return [types.find_edge(etype) for etype in range(types.num_edges())]


@cached
def graph_of(index: Any) -> Graph:
    """An index of one relation, as nbkit's kernels take it."""
    if isinstance(index, BlockIndex):
        return index.graphs[0]
    sizes = [index.num_nodes(ntype) for ntype in node_types(index)[0]]
    if max(sizes) <= MOST_NODES and (grouped := grouped_graph(index)):
        return grouped.to(device_of(index) or "cpu")
    return _graph(*_ends(index, 0), sizes[0], sizes[1], device_of(index))


def _graph(src: Tensor, dst: Tensor, num_src: int, num_dst: int, device: Any) -> Graph:
    if len(src) > _MOST_EDGES_GROUPED_ON_HOST or max(num_src, num_dst) > MOST_NODES:
        return Graph(src, dst, num_src, num_dst, device=device or "cpu")
    return Graph.trusted(src, dst, num_src, num_dst, device)


@cached
def union_of(index: Any) -> Graph:
    """All relations as one graph: the nodes of each type in turn, and likewise the edges."""
    offsets = [0]
    for ntype in range(index.number_of_ntypes()):
        offsets.append(offsets[-1] + index.num_nodes(ntype))
    parts = [
        torch.stack([ends.long() + offsets[t] for ends, t in zip(_ends(index, etype), types)])
        for etype, types in enumerate(node_types(index))
    ]
    src, dst = torch.cat(parts, dim=1)
    return _graph(src, dst, offsets[-1], offsets[-1], device_of(index))


def _ends(index: Any, etype: int) -> tuple[Tensor, Tensor]:
    """Sources and destinations on the host, in the order of the edges' ids."""
    host = on_host(index)
    try:
        src, dst, _ = host.edges(etype, "eid")
    except dgl.DGLError:  # the graph is restricted to CSR or CSC
        src, dst, _ = host.formats("coo").edges(etype, "eid")
    return src, dst


@cached
def _degrees(index: Any, end: int) -> Tensor:
    """Of the sources (0) or the destinations (1), in an index of one relation."""
    idtype = getattr(torch, index.dtype)
    if device_of(index) and index.num_edges(0) <= _MOST_EDGES_GROUPED_ON_HOST:
        return graph_of(index).rows("uv"[end]).degrees.to(idtype)
    host = on_host(index)
    nodes = torch.arange(host.num_nodes(node_types(index)[0][end]), dtype=idtype, device="cpu")
    degrees: Tensor = (host.out_degrees, host.in_degrees)[end](0, nodes)
    return degrees.to(device_of(index))


_relation = cached(HeteroGraphIndex.get_relation_graph)


def relation(index: Any, etype: int = 0) -> Any:
    """The one index of that relation. DGL would make another for each update_all."""
    if isinstance(index, BlockIndex):
        return index.get_relation_graph(etype)
    if etype == 0 and _IS_RELATION in index.__dict__:
        return index
    found = _relation(index, int(etype))
    found.__dict__[_IS_RELATION] = True
    return found


PATCHES.set(HeteroGraphIndex, "get_relation_graph", relation)
PATCHES.set(HeteroGraphIndex, "metagraph", property(cached(HeteroGraphIndex.metagraph.fget)))


@PATCHES.around(dgl.DGLGraph, "to")
def _to(original: Any, graph: Any, device: Any, **kwargs: Any) -> Any:
    """A block goes to the device at once, which in a data loader is ahead of the training step."""
    moved = original(graph, device, **kwargs)
    if moved.is_block and device_of(moved._graph):
        _graphs_of(moved._graph)
    return moved


def _graphs_of(index: Any) -> list[Graph]:
    return [graph_of(relation(index, etype)) for etype in range(index.number_of_etypes())]


@PATCHES.around(HeteroGraphIndex, "record_stream")
def _record_stream(original: Any, index: Any, stream: Any) -> None:
    for graph in _graphs_of(index):
        graph.record_stream(stream)


@PATCHES.around(HeteroGraphIndex, "edges")
def _edges(original: Any, index: Any, etype: int, order: str | None = None) -> Any:
    if order != "eid" or device_of(index) is None:
        return original(index, etype, order)
    graph, idtype = graph_of(index.get_relation_graph(etype)), getattr(torch, index.dtype)
    src, dst = (ends.to(idtype) for ends in graph.edges())
    return src, dst, torch.arange(graph.num_edges, dtype=idtype, device=graph.device)


@PATCHES.around(dgl.DGLGraph, "out_degrees")
def _out_degrees(original: Any, graph: Any, u: Any = dgl.ALL, etype: Any = None) -> Any:
    return _all_degrees(original, graph, u, etype, end=0)


@PATCHES.around(dgl.DGLGraph, "in_degrees")
def _in_degrees(original: Any, graph: Any, v: Any = dgl.ALL, etype: Any = None) -> Any:
    return _all_degrees(original, graph, v, etype, end=1)


def _all_degrees(original: Any, graph: Any, nodes: Any, etype: Any, end: int) -> Any:
    if not dgl.base.is_all(nodes):
        return original(graph, nodes, etype)
    return _degrees(graph._graph.get_relation_graph(graph.get_etype_id(etype)), end).clone()
