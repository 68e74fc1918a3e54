"""The stages that sample a subgraph for each layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nbkit.dgl_bridge.graphbolt.graph import FusedCSCSamplingGraph
from nbkit.dgl_bridge.graphbolt.ids import (
    EDGE,
    by_type,
    compact,
    etype_str_to_tuple,
    like,
    seed_type_str_to_ntypes,
    unique_and_compact,
)
from nbkit.dgl_bridge.graphbolt.left_out import refuse
from nbkit.dgl_bridge.graphbolt.placement import announce, destination, to_device
from nbkit.dgl_bridge.graphbolt.stages import MiniBatchTransformer, chained_as, seeds_of
from nbkit.dgl_bridge.graphbolt.subgraph import SampledSubgraph
from nbkit.errors import bad_argument


@chained_as("sample_subgraph")
class SubgraphSampler(MiniBatchTransformer):
    """A subclass defines `sample_subgraphs`."""

    def apply(self, batch: Any) -> Any:
        nodes, batch.compacted_seeds = _nodes_among(seeds_of(batch))
        batch.input_nodes, batch.sampled_subgraphs = self.sample_subgraphs(nodes, None)
        return batch

    def sample_subgraphs(self, seeds: Any, seeds_timestamp: Any) -> tuple[Any, list[Any]]:
        """The input nodes, and a subgraph for each layer, input layer first."""
        raise NotImplementedError


def _nodes_among(seeds: Any) -> tuple[Any, Any]:
    """The nodes to sample for and, if the seeds are rows of nodes, their places among those."""
    if all(rows.dim() == 1 for rows in by_type(seeds).values()):
        return seeds, None
    if isinstance(seeds, Tensor):
        nodes, (places,), _ = unique_and_compact([seeds.reshape(-1)])
        return nodes, places.view(seeds.shape)
    ntypes = {kind: seed_type_str_to_ntypes(kind, rows.shape[-1]) for kind, rows in seeds.items()}
    columns = defaultdict(list)
    for kind, rows in seeds.items():
        if rows.shape[1:] != (len(ntypes[kind]),):
            raise bad_argument(
                f"The {kind!r} seeds have shape {list(rows.shape)}.",
                "Give a column for each node type in that name.",
            )
        for ntype, column in zip(ntypes[kind], rows.T):
            columns[ntype].append(column)
    nodes, places, _ = unique_and_compact(columns)
    return nodes, {
        kind: torch.stack([places[ntype].pop(0) for ntype in ntypes[kind]], dim=1) for kind in seeds
    }


@chained_as("sample_neighbor")
class NeighborSampler(SubgraphSampler):
    """`fanouts` has an entry for each layer, input layer first: a number, or one for each type."""

    def __init__(
        self,
        datapipe: Any,
        graph: FusedCSCSamplingGraph,
        fanouts: Sequence[Any],
        replace: bool = False,
        prob_name: str | None = None,
        deduplicate: bool = True,
        overlap_fetch: bool = False,
        num_gpu_cached_edges: int = 0,
        gpu_cache_threshold: int = 1,
        cooperative: bool = False,
        asynchronous: bool = False,
    ) -> None:
        super().__init__(datapipe)
        if not isinstance(graph, FusedCSCSamplingGraph):
            raise bad_argument(
                f"GraphBolt cannot sample a {type(graph).__name__}.",
                "Convert it with dgl.graphbolt.from_dglgraph.",
            )
        if not hasattr(fanouts, "__len__"):
            raise bad_argument(f"fanouts is {fanouts!r}.", "Give a list with one for each layer.")
        if cooperative:
            refuse("sample_neighbor(cooperative=True)")
        if overlap_fetch or num_gpu_cached_edges or asynchronous:
            announce()
        self.graph, self.fanouts, self.replace = graph, list(fanouts), replace
        self.prob_name, self.deduplicate = prob_name, deduplicate

    def is_host_work(self) -> bool:
        return type(self) in (NeighborSampler, InSubgraphSampler) and self.graph.indices.is_cpu

    def sample_subgraphs(self, seeds: Any, seeds_timestamp: Any) -> tuple[Any, list[Any]]:
        first = next(iter(by_type(seeds).values()))
        nodes, ntypes = to_device(seeds, destination(first, self.graph.indices)), {}
        if self.graph.type_per_edge is not None:
            ntypes = self.graph.node_type_to_id
        if ntypes and (isinstance(seeds, dict) or len(ntypes) == 1):
            given = by_type(nodes, next(iter(ntypes)))
            nodes = {**dict.fromkeys(ntypes, next(iter(given.values()))[:0]), **given}
        subgraphs: list[SampledSubgraph] = []
        for fanout in reversed(self.fanouts):
            subgraph = self.graph.sample_neighbors(nodes, fanout, self.replace, self.prob_name)
            subgraph.original_column_node_ids = nodes
            subgraph.original_row_node_ids = nodes = self._relabel(subgraph, nodes)
            subgraphs.insert(0, subgraph)
        return nodes, subgraphs

    def _relabel(self, subgraph: SampledSubgraph, columns: Any) -> Any:
        """Number the rows of each type from 0, beginning with `columns`, and return their IDs."""
        by_source = defaultdict(list)
        for etype, csc in by_type(subgraph.sampled_csc, EDGE).items():
            by_source[etype_str_to_tuple(etype)[0]].append(csc)
        rows = by_type(columns)
        number = compact if self.deduplicate else _append
        for ntype, cscs in by_source.items():
            rows[ntype], places = number(rows[ntype], [csc.indices for csc in cscs])
            for csc, indices in zip(cscs, places):
                csc.indices = indices
        return like(columns, rows)


def _append(known: Tensor, parts: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """As `compact`, but each edge has a source of its own."""
    nodes = torch.cat([known, *parts])
    places = torch.arange(len(known), len(nodes), dtype=parts[0].dtype, device=nodes.device)
    return nodes, list(places.split([len(part) for part in parts]))


@chained_as("sample_in_subgraph")
class InSubgraphSampler(NeighborSampler):
    def __init__(self, datapipe: Any, graph: FusedCSCSamplingGraph) -> None:
        super().__init__(datapipe, graph, [-1])
