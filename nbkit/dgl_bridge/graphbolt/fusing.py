"""Make GraphBolt's graph from lists of edges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import dgl
import torch
from torch import Tensor

from nbkit.backends.adjacency import expect_below
from nbkit.dgl_bridge.graphbolt.graph import FusedCSCSamplingGraph
from nbkit.dgl_bridge.graphbolt.ids import ORIGINAL_EDGE_ID, etype_str_to_tuple, etype_tuple_to_str
from nbkit.errors import bad_argument


def fuse(
    sizes: Mapping[str, int],
    edges: Mapping[str, Sequence[Tensor]],
    *,
    has_types: bool,
    keeps_edge_ids: bool,
    dtype: torch.dtype,
) -> tuple[FusedCSCSamplingGraph, Tensor]:
    """The graph, and the place of each of its edges in `edges`, counting through all types."""
    starts = [0, *accumulate(sizes.values())]
    start_of = dict(zip(sizes, starts))
    src: list[Tensor] = []
    dst: list[Tensor] = []
    for etype, pair in edges.items():
        for ends, ids, ntype in zip((src, dst), pair, etype_str_to_tuple(etype)[::2]):
            if ntype not in sizes:
                raise bad_argument(
                    f"The edge type {etype!r} has an unknown node type.", f"List {ntype!r} as one."
                )
            expect_below(
                f"The list of {etype!r} edges" if has_types else "The list of edges",
                ids,
                sizes[ntype],
            )
            ends.append(ids.to(dtype) + start_of[ntype])
    columns, order = torch.cat(dst).sort(stable=True)
    nodes = torch.arange(starts[-1] + 1, dtype=dtype, device="cpu")
    graph = FusedCSCSamplingGraph(
        torch.searchsorted(columns, nodes).to(dtype), torch.cat(src)[order]
    )
    if has_types:
        small = torch.uint8 if len(edges) <= 256 else torch.int32
        types = [torch.full_like(ends, number, dtype=small) for number, ends in enumerate(src)]
        graph.node_type_offset = nodes.new_tensor(starts)
        graph.type_per_edge = torch.cat(types)[order]
        graph.node_type_to_id = {ntype: number for number, ntype in enumerate(sizes)}
        graph.edge_type_to_id = {etype: number for number, etype in enumerate(edges)}
    if keeps_edge_ids:
        ranges = [torch.arange(len(ends), dtype=dtype, device="cpu") for ends in src]
        graph.add_edge_attribute(ORIGINAL_EDGE_ID, torch.cat(ranges)[order])
    return graph, order


def from_dglgraph(
    DGLGraphInstance: Any, is_homogeneous: bool = False, include_original_edge_id: bool = False
) -> FusedCSCSamplingGraph:
    """Each feature that all node types have, or all edge types, becomes an attribute."""
    g = DGLGraphInstance.cpu()
    graph, order = fuse(
        {ntype: g.num_nodes(ntype) for ntype in g.ntypes},
        {etype_tuple_to_str(etype): g.edges(etype=etype) for etype in g.canonical_etypes},
        has_types=not is_homogeneous,
        keeps_edge_ids=include_original_edge_id,
        dtype=g.idtype,
    )
    for name, values in _in_all([g.nodes[ntype].data for ntype in g.ntypes]).items():
        graph.add_node_attribute(name, values)
    for name, values in _in_all([g.edges[etype].data for etype in g.canonical_etypes]).items():
        graph.add_edge_attribute(name, values[order])
    return graph.to(DGLGraphInstance.device)


def _in_all(frames: Sequence[Any]) -> dict[str, Tensor]:
    joined = {}
    for name in {*frames[0]} - {dgl.NID, dgl.NTYPE}:
        parts = [frame[name] for frame in frames if name in frame]
        if len(parts) == len(frames) and len({part.shape[1:] for part in parts}) == 1:
            joined[name] = torch.cat(parts) if len(parts) > 1 else parts[0]
    return joined
