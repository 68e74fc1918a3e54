"""GraphBolt's graph: all types in one CSC matrix, with the nodes of each type numbered in turn."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nbkit.backends.adjacency import expect_below, expect_indices
from nbkit.dgl_bridge.graphbolt import keys
from nbkit.dgl_bridge.graphbolt.ids import (
    EDGE,
    ORIGINAL_EDGE_ID,
    by_type,
    etype_str_to_tuple,
)
from nbkit.dgl_bridge.graphbolt.left_out import refuse
from nbkit.dgl_bridge.graphbolt.placement import (
    announce,
    beside,
    destination,
    for_indexing,
    to_device,
)
from nbkit.dgl_bridge.graphbolt.subgraph import CSCFormatBase, SampledSubgraph, only
from nbkit.errors import bad_argument
from nbkit.ops.sampling import Adjacency, sample_edges

_LEFT_OUT = (
    "copy_to_shared_memory",
    "sample_layer_neighbors",
    "temporal_sample_layer_neighbors",
    "temporal_sample_neighbors",
)
Sample = tuple[CSCFormatBase, Tensor]  # and the place of each edge in the graph's `indices`


@dataclass(eq=False)
class FusedCSCSamplingGraph:
    """Node v has edges from indices[csc_indptr[v] : csc_indptr[v + 1]].

    `type_per_edge` and each of `edge_attributes` are in the order of `indices`.
    """

    csc_indptr: Tensor
    indices: Tensor
    node_type_offset: Any = None
    type_per_edge: Any = None
    node_type_to_id: Any = None
    edge_type_to_id: Any = None
    node_attributes: Any = None
    edge_attributes: Any = None

    def __post_init__(self) -> None:
        expect_indices(csc_indptr=self.csc_indptr, indices=self.indices)
        self._derived: tuple[list[Any], dict[str, Any]] = [], {}
        if self.type_per_edge is None:
            return
        offsets, ntypes = self.node_type_offset, self.node_type_to_id or {}
        ends = {end for etype in self.edge_type_to_id or () for end in etype.split(":")[::2]}
        if not ends or ends - {*ntypes} or offsets is None or len(offsets) != len(ntypes) + 1:
            raise bad_argument(
                "The graph's node types, edge types and node_type_offset do not agree.",
                "With type_per_edge, name every type, and give each node type's first ID and then "
                "the number of nodes.",
            )
        _expect_length("type_per_edge", self.type_per_edge, self.total_num_edges)

    def __getattr__(self, name: str) -> Any:
        if name not in _LEFT_OUT:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *args, **kwargs: refuse(name)

    @property
    def total_num_nodes(self) -> int:
        return len(self.csc_indptr) - 1

    @property
    def total_num_edges(self) -> int:
        return len(self.indices)

    @property
    def num_nodes(self) -> Any:
        if self.node_type_offset is None or self.node_type_to_id is None:
            return self.total_num_nodes
        return {ntype: len(self._ids_of(ntype)) for ntype in self.node_type_to_id}

    @property
    def num_edges(self) -> Any:
        if self.type_per_edge is None:
            return self.total_num_edges
        types = for_indexing(self.type_per_edge)
        return {etype: int((types == i).sum()) for etype, i in self.edge_type_to_id.items()}

    def node_attribute(self, name: str) -> Any:
        return (self.node_attributes or {}).get(name)

    def edge_attribute(self, name: str) -> Any:
        return (self.edge_attributes or {}).get(name)

    def add_node_attribute(self, name: str, tensor: Tensor) -> None:
        _expect_length(name, tensor, self.total_num_nodes)
        self.node_attributes = {**(self.node_attributes or {}), name: tensor}

    def add_edge_attribute(self, name: str, tensor: Tensor) -> None:
        _expect_length(name, tensor, self.total_num_edges)
        self.edge_attributes = {**(self.edge_attributes or {}), name: tensor}

    def to(self, device: Any) -> FusedCSCSamplingGraph:
        parts = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return type(self)(**to_device(parts, device))

    def pin_memory_(self) -> FusedCSCSamplingGraph:
        announce()
        return self

    def in_subgraph(self, nodes: Any) -> SampledSubgraph:
        return self.sample_neighbors(nodes, [-1])

    def sample_neighbors(
        self, seeds: Any, fanouts: Any, replace: bool = False, probs_name: str | None = None
    ) -> SampledSubgraph:
        """A column for each seed, whose rows keep their IDs.

        `fanouts` has one number for each edge type, or one for the edges of all types together.
        """
        fanouts = torch.as_tensor(fanouts, device="cpu").reshape(-1).tolist()
        if len(fanouts) != 1 and len(fanouts) != len(self.edge_type_to_id or [EDGE]):
            raise bad_argument(
                f"A layer has {len(fanouts)} fan-outs.", "Give one, or one for each edge type."
            )
        nodes, weights = self._checked(seeds), self._weights(probs_name)
        whole = Adjacency(for_indexing(self.csc_indptr), for_indexing(self.indices), None, weights)
        if self.type_per_edge is None:
            samples = {EDGE: _sample(whole, beside(seeds, whole.offsets), fanouts[0], replace)}
        elif len(fanouts) == 1:
            samples = self._sample_together(whole, nodes, fanouts[0], replace)
        else:
            samples = {
                etype: _sample(
                    dataclasses.replace(self._relation(etype), weights=weights),
                    nodes[etype_str_to_tuple(etype)[2]],
                    fanouts[number],
                    replace,
                )
                for etype, number in self.edge_type_to_id.items()
            }
        cscs, ids = {}, {}
        for etype, (csc, places) in samples.items():
            indptr, indices = csc.indptr.to(whole.offsets.dtype), csc.indices.to(self.indices.dtype)
            cscs[etype], ids[etype] = CSCFormatBase(indptr, indices), self._edge_ids(places)
        subgraph = SampledSubgraph(cscs, original_edge_ids=ids)
        if self.type_per_edge is None:
            subgraph = SampledSubgraph(cscs[EDGE], original_edge_ids=ids[EDGE])
        subgraph.to(destination(next(iter(by_type(seeds).values())), self.indices))
        return subgraph

    def sample_negative_edges_uniform(
        self, edge_type: str | None, node_pairs: Tensor, negative_ratio: int
    ) -> Tensor:
        """`node_pairs`, and then each one's source with random nodes, which may be true edges."""
        count = self.total_num_nodes
        if edge_type is not None:
            count = len(self._ids_of(etype_str_to_tuple(edge_type)[2]))
        sources = node_pairs[:, 0].repeat_interleave(negative_ratio)
        generator = keys.generator(keys.next_key())
        drawn = torch.randint(count, sources.shape, generator=generator, device="cpu")
        return torch.cat([node_pairs, torch.stack([sources, drawn.to(sources)], dim=1)])

    def _checked(self, seeds: Any) -> dict[str, Tensor]:
        """A heterograph's seeds of every type, where the sampler reads them."""
        if self.type_per_edge is None:
            if not isinstance(seeds, Tensor):
                raise bad_argument("The graph has no types.", "Give the seeds as one tensor.")
            return {}
        if not isinstance(seeds, dict) and len(self.node_type_to_id) > 1:
            raise bad_argument("The graph has node types.", "Give the seeds in a HeteroItemSet.")
        indices = for_indexing(self.indices)
        nodes = dict.fromkeys(self.node_type_to_id, indices[:0])
        for ntype, ids in by_type(seeds, next(iter(nodes))).items():
            nodes[ntype] = beside(ids, indices)
            expect_below(f"The list of {ntype!r} seeds", nodes[ntype], len(self._ids_of(ntype)))
        return nodes

    def _weights(self, name: str | None) -> Tensor | None:
        if name is None:
            return None
        if (weights := self.edge_attribute(name)) is None:
            raise bad_argument(
                f"The graph has no edge attribute {name!r}.", "Add it with add_edge_attribute."
            )
        _expect_length(name, weights, self.total_num_edges)
        return beside(for_indexing(weights), for_indexing(self.indices))

    def _sample_together(
        self, whole: Adjacency, nodes: dict[str, Tensor], fanout: int, replace: bool
    ) -> dict[str, Sample]:
        drawn = {
            ntype: _sample(whole, ids.long() + self._ids_of(ntype).start, fanout, replace)
            for ntype, ids in nodes.items()
        }
        samples = {}
        for etype, number in self.edge_type_to_id.items():
            src, _, dst = etype_str_to_tuple(etype)
            csc, places = drawn[dst]
            kept = torch.where(for_indexing(self.type_per_edge)[places] == number)[0]
            csc = only(csc, kept)
            csc.indices -= self._ids_of(src).start
            samples[etype] = csc, places[kept]
        return samples

    def _edge_ids(self, places: Tensor) -> Tensor:
        ids = self.edge_attribute(ORIGINAL_EDGE_ID)
        return places.to(self.csc_indptr.dtype) if ids is None else beside(ids, places)[places]

    def _cache(self) -> dict[str, Any]:
        """Empty again once a program has replaced one of the arrays."""
        arrays = [self.csc_indptr, self.indices, self.node_type_offset, self.type_per_edge]
        if [*map(id, arrays)] != [*map(id, self._derived[0])]:
            self._derived = arrays, {}
        return self._derived[1]

    def _ids_of(self, ntype: str) -> range:
        if ntype not in (self.node_type_to_id or ()):
            known = ", ".join(self.node_type_to_id or ["none"])
            raise bad_argument(f"The graph has no node type {ntype!r}.", f"Its types: {known}.")
        cache, number = self._cache(), self.node_type_to_id[ntype]
        if "offsets" not in cache:
            cache["offsets"] = self.node_type_offset.tolist()
        return range(*cache["offsets"][number : number + 2])

    def _relation(self, etype: str) -> Adjacency:
        """The edges of one type, between nodes that are numbered within their types."""
        cache = self._cache()
        if etype not in cache:
            src, dst = map(self._ids_of, etype_str_to_tuple(etype)[::2])
            places = torch.where(for_indexing(self.type_per_edge) == self.edge_type_to_id[etype])[0]
            indptr = for_indexing(self.csc_indptr)[dst.start : dst.stop + 1]
            csc = only(CSCFormatBase(indptr, for_indexing(self.indices)), places)
            cache[etype] = Adjacency(csc.indptr, csc.indices - src.start, places.to(indptr.dtype))
        relation: Adjacency = cache[etype]
        return relation


def _sample(adjacency: Adjacency, nodes: Tensor, fanout: int, replace: bool) -> Sample:
    picks = sample_edges(adjacency, nodes, fanout, replace=replace, key=keys.next_key())
    return CSCFormatBase(picks.offsets, picks.neighbors), picks.edges


def _expect_length(name: str, values: Tensor, count: int) -> None:
    if len(values) != count:
        raise bad_argument(f"{name} has {len(values):,} rows.", f"Give {count:,}.")
