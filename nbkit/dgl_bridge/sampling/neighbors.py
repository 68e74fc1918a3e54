"""DGL's `sample_neighbors` and `NeighborSampler`, on nbkit's sampler.

A graph on a GPU is sampled there. Any other is sampled on the host, which holds its structure.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import dgl
import torch
from dgl import utils
from dgl.dataloading import NeighborSampler
from dgl.frame import Column
from dgl.heterograph import DGLBlock
from dgl.heterograph_index import create_unitgraph_from_coo
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.sampling import Sampling
from nbkit.backends.family import CPU
from nbkit.csr import MOST_NODES
from nbkit.dgl_bridge.graphs.blocks import FORMATS, BlockIndex, host_index, joined
from nbkit.dgl_bridge.graphs.placement import claiming, device_of, on_host
from nbkit.dgl_bridge.graphs.structure import node_types
from nbkit.dgl_bridge.sampling.seeds import next_key
from nbkit.explain import explain
from nbkit.hooks.patches import Patches
from nbkit.ops.graph_cache import cached
from nbkit.ops.sampling import Adjacency, sample_block, sample_edges

PATCHES = Patches("Sample neighbours with nbkit's sampler.")


def sampling_device(graph: Any) -> torch.device | None:
    """Where nbkit samples it, which builds the kernels. None if that is left to DGL."""
    if not isinstance(graph, dgl.DGLGraph):
        return None
    claimed = device_of(graph._graph)
    for device in (claimed, CPU) if claimed and claimed.type == "cuda" else (CPU,):
        if backend_for(device, Sampling).library:
            return device
    explain("DGL's neighbour sampling", "DGL's own kernel", "nbkit's kernel is unavailable")
    return None


@cached
def _adjacency(index: Any, etype: int, edge_dir: str, device: torch.device) -> Adjacency:
    """On the host these are DGL's own arrays. A GPU gets a copy, in 32 bits where that holds it."""
    host, is_in = on_host(index), edge_dir == "in"
    try:
        arrays = host.adjacency_matrix_tensors(etype, is_in, "csr")
    except dgl.DGLError:  # the graph is restricted to other formats
        host = host.formats("csc" if is_in else "csr")
        arrays = host.adjacency_matrix_tensors(etype, is_in, "csr")
    rows, columns, offsets, neighbors, ids = arrays
    if device != CPU:
        fits = max(rows, columns, len(neighbors)) <= MOST_NODES
        dtype = torch.int32 if fits else torch.int64
        offsets, neighbors, ids = (each.to(dtype).to(device) for each in (offsets, neighbors, ids))
    return Adjacency(offsets, neighbors, ids if len(ids) else None)


def _finish_moving_features(graph: Any, gpu: torch.device) -> None:
    """`to` moves a feature only once it is read whole. Until then, the host gathers its rows."""
    for frame in (*graph._node_frames, *graph._edge_frames):
        for name, column in frame._columns.items():
            is_waiting = isinstance(column, Column) and column.device and column.storage.is_cpu
            if is_waiting and column.storage.nbytes < torch.cuda.mem_get_info(gpu)[0] // 2:
                frame.get(name)


class _Request:
    """The arguments that both entry points share, as lists by type on the device that samples."""

    def __init__(
        self,
        graph: Any,
        device: torch.device,
        nodes: Any,
        edge_dir: str,
        prob: str | None,
        exclude: Any,
    ) -> None:
        self.graph, self.device = graph, device
        if device != CPU:
            _finish_moving_features(graph, device)
        self.given = _by_type(graph, nodes, graph.ntypes, "nodes", "node type")
        if not self.given:
            raise ValueError("The dictionary of nodes is empty. Give it empty tensors instead.")
        self.nodes = [self._here(self.given.get(ntype)) for ntype in graph.ntypes]
        self.excluded: list[Tensor | None] = [None] * len(graph.etypes)
        if exclude is not None:
            by_type = _by_type(graph, exclude, graph.canonical_etypes, "edges", "etype")
            for etype, ids in by_type.items():
                self.excluded[graph.get_etype_id(etype)] = self._here(ids)
        self.adjacencies = []
        for etype, frame in enumerate(graph._edge_frames):
            adjacency = _adjacency(graph._graph, etype, edge_dir, device)
            if prob is not None and prob in frame:
                if frame[prob].numel() != frame.num_rows:
                    raise dgl.DGLError(f"The edge feature {prob!r} must have one number an edge.")
                weights = frame[prob].detach().reshape(-1).to(device)
                adjacency = dataclasses.replace(adjacency, weights=weights)
            self.adjacencies.append(adjacency)

    def fanouts(self, fanout: Any) -> list[int]:
        graph = self.graph
        if isinstance(fanout, dgl.ndarray.NDArray):
            return list(map(int, fanout.asnumpy()))
        if not isinstance(fanout, Mapping):
            return [int(fanout)] * len(graph.etypes)
        by_id = {graph.get_etype_id(etype): int(value) for etype, value in fanout.items()}
        if len(by_id) != len(graph.etypes):
            raise dgl.DGLError(
                "Fan-out must be specified for each edge type if a dict is provided."
            )
        return [by_id[etype] for etype in range(len(by_id))]

    def options(self, etype: int, fanout: int, replace: bool) -> dict[str, Any]:
        key = next_key() if fanout > 0 else 0
        return {"replace": bool(replace), "exclude": self.excluded[etype], "key": key}

    def as_ids(self, vectors: Sequence[Tensor]) -> list[Tensor]:
        """In the graph's dtype and on its device."""
        idtype, home = self.graph.idtype, device_of(self.graph._graph) or CPU
        return [each.to(idtype).to(home) for each in vectors]

    def delivered(self, sample: Any, device: Any = None) -> Any:
        """By default it goes where the seeds are, which for a pinned graph may be a device."""
        if device is None and self.graph.is_pinned():
            device = utils.context_of(self.given)
        return sample if device is None else sample.to(device)

    def _here(self, ids: Tensor | None) -> Tensor:
        if ids is None:
            return torch.empty(0, dtype=torch.int64, device=self.device)
        return ids.to(self.device).long()


def _by_type(graph: Any, ids: Any, types: Sequence[Any], name: str, kind: str) -> dict[Any, Tensor]:
    if not isinstance(ids, Mapping):
        if len(types) > 1:
            raise dgl.DGLError(f"Must specify {kind} when the graph is not homogeneous.")
        ids = {types[0]: ids}
    prepared: dict[Any, Tensor] = utils.prepare_tensor_dict(graph, ids, name)
    return prepared


@PATCHES.around(dgl.sampling.neighbor, "_sample_neighbors")
def _sample_neighbors(
    original: Any,
    g: Any,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: Any = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    exclude_edges: Any = None,
    **internal: Any,
) -> Any:
    is_usual = not any(internal.values()) and not isinstance(prob, list)
    device = sampling_device(g) if is_usual and edge_dir in ("in", "out") else None
    if device is None:
        arguments = g, nodes, fanout, edge_dir, prob, replace, copy_ndata, copy_edata
        return original(*arguments, exclude_edges=exclude_edges, **internal)
    request = _Request(g, device, nodes, edge_dir, prob, exclude_edges)
    sizes, units, edges = [g._graph.num_nodes(i) for i in range(len(g.ntypes))], [], []
    for etype, ((u, v), count) in enumerate(zip(node_types(g._graph), request.fanouts(fanout))):
        seeds, options = (
            request.nodes[v if edge_dir == "in" else u],
            request.options(etype, count, replace),
        )
        picks = sample_edges(request.adjacencies[etype], seeds, count, **options)
        ends = [each.to(g.idtype).cpu() for each in (picks.neighbors, seeds[picks.owners])]
        src, dst = ends if edge_dir == "in" else ends[::-1]
        units.append(create_unitgraph_from_coo(2 - (u == v), sizes[u], sizes[v], src, dst, FORMATS))
        edges.append(picks.edges)
    index = claiming(device_of(g._graph), joined(g._graph.metagraph, units, sizes))
    frontier = dgl.DGLGraph(index, g.ntypes, g.etypes)
    utils.set_new_frames(
        frontier,
        node_frames=utils.extract_node_subframes(g, None) if copy_ndata else None,
        edge_frames=utils.extract_edge_subframes(g, request.as_ids(edges)) if copy_edata else None,
    )
    return request.delivered(frontier)


@PATCHES.around(NeighborSampler, "sample_blocks")
def _sample_blocks(
    original: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    """DGL's own method serves a graph that has its own `sample_neighbors`."""
    is_usual = getattr(type(g), "sample_neighbors", None) is dgl.DGLGraph.sample_neighbors
    is_usual = is_usual and sampler.edge_dir == "in" and not isinstance(sampler.prob, list)
    device = sampling_device(g) if is_usual and len(sampler.fanouts) else None
    if device is None:
        return original(sampler, g, seed_nodes, exclude_eids)
    request = _Request(g, device, seed_nodes, "in", sampler.prob, exclude_eids)
    nodes = request.nodes
    blocks: list[Any] = []
    given = [request.given.get(ntype, empty) for ntype, empty in zip(g.ntypes, nodes)]
    dst_ids = request.as_ids(given)
    for fanout in reversed(sampler.fanouts):
        index, nodes, edges = _hop(request, nodes, request.fanouts(fanout), sampler.replace)
        block, src_ids = DGLBlock(index, (g.ntypes, g.ntypes), g.etypes), request.as_ids(nodes)
        utils.set_new_frames(
            block,
            node_frames=utils.extract_node_subframes_for_block(g, src_ids, dst_ids),
            edge_frames=utils.extract_edge_subframes(g, request.as_ids(edges)),
        )
        blocks.insert(0, request.delivered(block, sampler.output_device))
        dst_ids = src_ids
    return blocks[0].srcdata[dgl.NID], seed_nodes, blocks


def _hop(
    request: _Request, seeds: list[Tensor], fanouts: list[int], replace: bool
) -> tuple[Any, list[Tensor], list[Tensor]]:
    """A block's index, its source nodes of each type, and its edges of each type."""
    graph, nodes, hops = request.graph, list(seeds), []
    for etype, (u, v) in enumerate(node_types(graph._graph)):
        options = request.options(etype, fanouts[etype], replace)
        adjacency = request.adjacencies[etype]
        hops.append(sample_block(adjacency, seeds[v], fanouts[etype], known=nodes[u], **options))
        nodes[u] = hops[-1].nodes
    types = tuple((u, len(nodes) + v) for u, v in node_types(graph._graph))
    sizes = [len(each) for each in (*nodes, *seeds)]
    if request.device == CPU:
        index = host_index(types, sizes, [(hop.offsets, hop.src) for hop in hops], graph.idtype)
        index = claiming(device_of(graph._graph), index)
    else:
        graphs = [
            dataclasses.replace(hop, nodes=nodes[u]).graph for hop, (u, _) in zip(hops, types)
        ]
        index = BlockIndex(types, sizes, graphs, graph.idtype)
    return index, nodes, [hop.edges for hop in hops]
