"""What passes from stage to stage, each of which fills in a part."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import dgl
import torch

from nbkit.dgl_bridge.graphbolt.ids import EDGE, by_type, etype_str_to_tuple
from nbkit.dgl_bridge.graphbolt.placement import Movable
from nbkit.dgl_bridge.graphbolt.subgraph import block_of, columns_of
from nbkit.errors import bad_argument


@dataclass
class MiniBatch(Movable):
    """`seeds` are nodes, or rows of nodes such as edges. Layers are listed input layer first."""

    labels: Any = None
    seeds: Any = None
    indexes: Any = None  # the query that each seed belongs to
    sampled_subgraphs: Any = None
    input_nodes: Any = None
    node_features: Any = None
    edge_features: Any = None
    compacted_seeds: Any = None  # rows of `seeds`, as places among the last layer's outputs
    _blocks: Any = field(default=None, repr=False, compare=False)

    def node_ids(self) -> Any:
        return self.input_nodes

    def edge_ids(self, layer_id: int) -> Any:
        return self.sampled_subgraphs[layer_id].original_edge_ids

    def num_layers(self) -> int:
        return len(self.sampled_subgraphs or ())

    def set_node_features(self, node_features: Any) -> None:
        self.node_features = node_features

    def set_edge_features(self, edge_features: Any) -> None:
        self.edge_features = edge_features

    @property
    def blocks(self) -> Any:
        if self._blocks is None and self.sampled_subgraphs:
            self._blocks = self.compute_blocks()
        return self._blocks

    def compute_blocks(self) -> list[Any]:
        """Each has its edges' IDs, and the first has its sources' IDs."""
        blocks = [block_of(subgraph) for subgraph in self.sampled_subgraphs]
        for ntype, ids in by_type(self.sampled_subgraphs[0].original_row_node_ids).items():
            if ntype in blocks[0].srctypes:
                blocks[0].srcnodes[ntype].data[dgl.NID] = ids
        for block, subgraph in zip(blocks, self.sampled_subgraphs):
            for etype, ids in by_type(subgraph.original_edge_ids, EDGE).items():
                if ids is not None:
                    block.edges[etype_str_to_tuple(etype)].data[dgl.EID] = ids
        return blocks

    def to_pyg_data(self) -> Any:
        """The distinct edges of all layers as one graph."""
        from torch_geometric.data import Data

        features = list((self.node_features or {}).values())
        cscs = [subgraph.sampled_csc for subgraph in self.sampled_subgraphs or ()]
        if len(features) > 1 or any(isinstance(csc, dict) for csc in cscs):
            raise bad_argument(
                "to_pyg_data takes a graph with no types and one node feature.",
                "Call to_pyg on each of sampled_subgraphs.",
            )
        seeds = next(iter(by_type(self.seeds).values()))
        edges = [torch.stack([csc.indices.long(), columns_of(csc)]) for csc in cscs]
        return Data(
            x=features[0] if features else None,
            edge_index=torch.cat(edges, dim=1).unique(dim=1) if edges else None,
            y=self.labels,
            batch_size=None if seeds is None else len(seeds),
            n_id=self.input_nodes,
        )
