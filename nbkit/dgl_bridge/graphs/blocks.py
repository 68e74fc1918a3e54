"""DGL's graph index for a sampled block.

libdgl can hold structure only on the host. A block that a GPU has sampled stays there as a
`BlockIndex`, which answers all that a training step asks, and is downloaded only if libdgl itself
must see it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import dgl
import numpy as np
import torch
from dgl._ffi.object_generic import ObjectGeneric
from dgl.heterograph_index import (
    HeteroGraphIndex,
    create_heterograph_from_relations,
    create_unitgraph_from_csr,
)
from torch import Tensor

from nbkit.csr import MOST_NODES
from nbkit.dgl_bridge.graphs.placement import Claim, claiming, on_host
from nbkit.graph import Graph
from nbkit.hooks.patches import Patches
from nbkit.ops.sampling.grouped import GroupedGraph

PATCHES = Patches("Keep a block on the GPU that sampled it.")

FORMATS = ["coo", "csr", "csc"]
Types = tuple[tuple[int, int], ...]  # the numbers of each relation's source and destination types


def host_index(
    types: Types, sizes: Sequence[int], relations: Sequence[tuple[Tensor, Tensor]], idtype: Any
) -> Any:
    """A relation is its offsets and sources, and `sizes` counts the nodes of each type."""
    consecutive = torch.empty(0, dtype=idtype, device="cpu")  # as edge ids
    units = [
        create_unitgraph_from_csr(
            2, sizes[u], sizes[v], *(x.cpu().to(idtype) for x in arrays), consecutive, FORMATS, True
        )
        for (u, v), arrays in zip(types, relations)
    ]
    return joined(_metagraph(types, len(sizes)), units, sizes)


def joined(metagraph: Any, units: Sequence[Any], sizes: Sequence[int]) -> Any:
    counts = dgl.utils.toindex(torch.tensor(sizes, device="cpu"))
    return create_heterograph_from_relations(metagraph, units, counts)


def grouped_graph(index: Any) -> Graph | None:
    """An index of one relation as a graph on the host, if `host_index` could have made it."""
    host = on_host(index)
    if "csc" not in host.formats()["created"] or host.num_edges(0) > MOST_NODES:
        return None
    _, num_src, offsets, src, ids = host.adjacency_matrix_tensors(0, True, "csr")
    if len(ids) or not len(src):
        return None
    degrees = offsets.diff().numpy()
    dst = np.repeat(np.arange(len(degrees), dtype=np.int32), degrees)
    ends = torch.stack([src.int(), torch.from_numpy(dst)])
    return GroupedGraph(ends, offsets.to(torch.int64, copy=True), num_src, int(degrees.max()))


@functools.lru_cache(maxsize=64)
def _metagraph(types: Types, count: int) -> Any:
    src, dst = torch.tensor(types, device="cpu").T.contiguous()
    return dgl.graph_index.from_coo(count, src, dst, True)


class BlockIndex(ObjectGeneric):  # type: ignore[misc]
    """Serves as a HeteroGraphIndex. `graphs` has each relation's edges, grouped by destination."""

    def __init__(
        self, types: Types, sizes: Sequence[int], graphs: Sequence[Graph], idtype: Any
    ) -> None:
        self._types, self._sizes, self.graphs, self._idtype = types, sizes, graphs, idtype
        self.metagraph, self.ctx = _metagraph(types, len(sizes)), Claim(graphs[0].device)
        self.dtype = str(idtype).removeprefix("torch.")
        self._relations: dict[int, BlockIndex] = {}
        self._downloaded: Any = None
        claiming(self.ctx.device, self)

    def asobject(self) -> Any:
        """DGL's binding calls this for an argument of any function of libdgl."""
        if self._downloaded is None:
            arrays = [(graph.rows("v").offsets, graph.key[0]) for graph in self.graphs]
            index = host_index(self._types, self._sizes, arrays, self._idtype)
            self._downloaded = claiming(self.ctx.device, index)
        return self._downloaded

    def __getattr__(self, name: str) -> Any:
        if not hasattr(HeteroGraphIndex, name) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.asobject(), name)

    def __reduce__(self) -> Any:
        return self.asobject().__reduce__()

    def is_metagraph_unibipartite(self) -> bool:
        return True

    def is_pinned(self) -> bool:
        return False

    def number_of_ntypes(self) -> int:
        return len(self._sizes)

    def number_of_etypes(self) -> int:
        return len(self.graphs)

    def num_nodes(self, ntype: int) -> int:
        return self._sizes[ntype]

    def num_edges(self, etype: int) -> int:
        return self.graphs[etype].num_edges

    number_of_nodes, number_of_edges = num_nodes, num_edges

    def get_relation_graph(self, etype: int) -> BlockIndex:
        if len(self._sizes) == 2 and len(self.graphs) == 1:
            return self
        if etype not in self._relations:
            sizes, graphs = [self._sizes[each] for each in self._types[etype]], [self.graphs[etype]]
            self._relations[etype] = BlockIndex(((0, 1),), sizes, graphs, self._idtype)
        return self._relations[etype]

    def asbits(self, bits: int) -> BlockIndex:
        return BlockIndex(self._types, self._sizes, self.graphs, getattr(torch, f"int{bits}"))

    def copy_to(self, ctx: Any) -> Any:
        return self if ctx == self.ctx else self.asobject().copy_to(ctx)

    def edges(self, etype: int, order: str | None = None) -> Any:
        return HeteroGraphIndex.edges(self, etype, order)

    def record_stream(self, stream: Any) -> None:
        HeteroGraphIndex.record_stream(self, stream)


@PATCHES.around(dgl.DGLGraph, "__init__")
def _new_graph(original: Any, graph: Any, *args: Any, **options: Any) -> None:
    """DGL would take anything but its own index for a list of edges."""
    index = args[0] if args else options.get("gidx")
    if not isinstance(index, BlockIndex):
        original(graph, *args, **options)
        return
    given = {"ntypes": ["_N"], "etypes": ["_E"], "node_frames": None, "edge_frames": None}
    given.update(zip(["gidx", *given], args), **options)
    graph._init(**given)
