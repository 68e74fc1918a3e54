"""One layer's sampled edges, and that layer as a block of DGL's or as PyG's tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from dgl.heterograph import DGLBlock
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.ids import EDGE, by_type, etype_str_to_tuple, expand_indptr, like
from nbkit.dgl_bridge.graphbolt.placement import Movable, beside, for_indexing, to_device
from nbkit.dgl_bridge.graphs.blocks import BlockIndex, host_index
from nbkit.dgl_bridge.graphs.host_copies import known_on_host
from nbkit.errors import bad_argument
from nbkit.ops.sampling.grouped import GroupedGraph


@dataclass
class CSCFormatBase(Movable):
    """Column i has edges from the rows indices[indptr[i] : indptr[i + 1]]."""

    indptr: Tensor
    indices: Tensor


def columns_of(csc: CSCFormatBase) -> Tensor:
    return expand_indptr(csc.indptr, output_size=len(csc.indices))


def only(csc: CSCFormatBase, kept: Tensor) -> CSCFormatBase:
    """`kept` lists places among the edges, in rising order."""
    indptr = torch.searchsorted(kept, csc.indptr.long()).to(csc.indptr.dtype)
    return CSCFormatBase(indptr, csc.indices[kept])


@dataclass
class SampledSubgraph(Movable):
    """Each field is a dictionary by type for a heterograph. None stands for 0, 1, 2..."""

    sampled_csc: Any = None
    original_column_node_ids: Any = None
    original_row_node_ids: Any = None
    original_edge_ids: Any = None

    def exclude_edges(self, edges: Any, assume_num_node_within_int32: bool = True) -> Any:
        """Without `edges`, which are pairs of original IDs. Every node stays."""
        if isinstance(edges, dict) != isinstance(self.sampled_csc, dict):
            raise bad_argument(
                "Either the edges to exclude or the graph has types, but not both.",
                "Give a dictionary by edge type for a heterograph, and otherwise a tensor.",
            )
        cscs, ids = by_type(self.sampled_csc, EDGE), by_type(self.original_edge_ids, EDGE)
        for etype, pairs in by_type(edges, EDGE).items():
            if (csc := cscs.get(etype)) is None:
                continue
            near = CSCFormatBase(for_indexing(csc.indptr), for_indexing(csc.indices))
            kept = self._other_than(pairs, near, etype)
            cscs[etype] = to_device(only(near, kept), csc.indices.device)
            if ids.get(etype) is not None:
                ids[etype] = to_device(beside(ids[etype], kept)[kept], csc.indices.device)
        nodes = self.original_column_node_ids, self.original_row_node_ids
        return type(self)(like(edges, cscs), *nodes, like(self.original_edge_ids, ids))

    def _other_than(self, pairs: Tensor, csc: CSCFormatBase, etype: str) -> Tensor:
        if pairs.dim() != 2 or pairs.shape[1] != 2:
            raise bad_argument(
                f"The edges to exclude have shape {list(pairs.shape)}.",
                "Give a row of source and destination for each.",
            )
        ends = [csc.indices.long(), columns_of(csc)]
        originals = self.original_row_node_ids, self.original_column_node_ids
        for end, ntype in enumerate(etype_str_to_tuple(etype)[::2]):
            if (original := by_type(originals[end]).get(ntype)) is not None:
                ends[end] = beside(original, ends[end]).long()[ends[end]]
        src, dst = beside(pairs, csc.indices).long().T
        return torch.where(torch.isin(ends[0] << 32 | ends[1], src << 32 | dst, invert=True))[0]

    def to_pyg(self, x: Any) -> tuple[Any, Any, Any]:
        """The features of both ends, the edge index and the size, as a PyG layer takes them."""
        x_src, x_dst, edge_index, size = by_type(x), {}, {}, {}
        for etype, csc in by_type(self.sampled_csc, EDGE).items():
            src, _, dst = etype_str_to_tuple(etype)
            x_dst[dst] = x_src[dst][: len(csc.indptr) - 1]
            edge_index[etype] = torch.stack([csc.indices.long(), columns_of(csc)])
            size[etype] = len(x_src[src]), len(csc.indptr) - 1
        return (x, like(x, x_dst)), like(x, edge_index), like(x, size)


def block_of(subgraph: SampledSubgraph) -> Any:
    """As in GraphBolt, both sides have every node type, types are sorted and IDs are int32."""
    by_etype = by_type(subgraph.sampled_csc, EDGE)
    cscs = {etype_str_to_tuple(etype): csc for etype, csc in by_etype.items()}
    etypes = sorted(cscs)
    ntypes = sorted({ntype for etype in etypes for ntype in etype[::2]})
    nodes = by_type(subgraph.original_row_node_ids), by_type(subgraph.original_column_node_ids)
    sizes = [len(ids.get(ntype, ())) for ids in nodes for ntype in ntypes]
    types = tuple((ntypes.index(u), len(ntypes) + ntypes.index(v)) for u, _, v in etypes)
    ordered, names = [cscs[etype] for etype in etypes], [etype[1] for etype in etypes]
    arrays = [(known_on_host(csc.indptr), known_on_host(csc.indices)) for csc in ordered]
    if all(indices.is_cuda for _, indices in arrays):
        graphs = [_grouped(csc, sizes[u]) for csc, (u, _) in zip(ordered, types)]
        return DGLBlock(BlockIndex(types, sizes, graphs, torch.int32), (ntypes, ntypes), names)
    block = DGLBlock(host_index(types, sizes, arrays, torch.int32), (ntypes, ntypes), names)
    return block.to(ordered[0].indices.device)


def _grouped(csc: CSCFormatBase, num_src: int) -> GroupedGraph:
    ends = torch.stack([csc.indices.int(), columns_of(csc).int()])
    return GroupedGraph(ends, csc.indptr.long(), num_src, fanout=-1)
