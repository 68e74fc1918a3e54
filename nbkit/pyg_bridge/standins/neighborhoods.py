"""Neighbour sampling as pyg_lib, torch_sparse and torch_cluster share it.

PyG wants one subgraph for all hops, in which only a hop's new nodes are sampled for at the next.
A homogeneous graph is the case of one node type and one edge type.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from nbkit.backends.adjacency import expect_below, expect_indices
from nbkit.backends.families.sampling.reference import sorted_by
from nbkit.errors import bad_argument
from nbkit.ops.sampling import Adjacency, Block, relabel, sample_block, sample_edges

Value = TypeVar("Value")

ONLY = ""  # the name of a homogeneous graph's types


class Relation(NamedTuple):
    """Nodes of type `owner` have these neighbours, which are of type `neighbor`."""

    owner: str
    neighbor: str
    adjacency: Adjacency
    fanouts: Sequence[int]  # for each hop; a negative one stands for all edges
    dropped_after: Tensor | None = None  # node times, applied to the sample and not before it


class Edges(NamedTuple):
    owners: Tensor  # places among the sampled nodes of their type
    neighbors: Tensor
    ids: Tensor


class Neighborhood:
    """The nodes and edges that have been sampled so far, by type.

    With `disjoint`, each node has a root: the number of its seed among the seeds of all types.
    `times` has a time for each root.
    """

    def __init__(
        self,
        node_types: Iterable[str],
        relations: Mapping[str, Relation],
        seeds: Mapping[str, Tensor],
        disjoint: bool = False,
        times: Tensor | None = None,
    ) -> None:
        if not seeds:
            raise bad_argument("There are no seeds.", "Give the seeds of at least one node type.")
        expect_indices(**{f"seed {kind}".strip(): nodes for kind, nodes in seeds.items()})
        self._relations, self._times = relations, times
        self._none = next(iter(seeds.values())).new_empty(0, dtype=torch.int64)
        self.nodes = dict.fromkeys(node_types, self._none)
        ends = {kind for each in relations.values() for kind in (each.owner, each.neighbor)}
        if unknown := sorted({*seeds, *ends} - {*self.nodes}):
            raise bad_argument(
                f"There is no node type {unknown[0]!r}.", f"The types are {sorted(self.nodes)}."
            )
        self.roots = dict.fromkeys(self.nodes if disjoint else (), self._none)
        count = 0
        for kind, nodes in seeds.items():
            self.nodes[kind] = nodes.to(torch.int64, copy=True)
            if disjoint:
                self.roots[kind] = torch.arange(count, count + len(nodes), device=nodes.device)
                count += len(nodes)
        if times is not None and times.shape != (count,):
            raise bad_argument(
                f"There are {times.numel():,} seed times for {count:,} seeds.", "Give one for each."
            )
        self.nodes_by_hop = {kind: [len(nodes)] for kind, nodes in self.nodes.items()}
        self._edges: dict[str, list[Edges]] = {name: [] for name in relations}

    def grow(self, hops: int, replace: bool, latest: bool = False) -> Neighborhood:
        for name, relation in self._relations.items():
            if len(relation.fanouts) < hops:
                raise bad_argument(
                    f"{name!r} has {len(relation.fanouts)} fan-outs for {hops} hops.",
                    "Give every edge type one for each hop.",
                )
        for hop in range(hops):
            newest = {k: slice(sum(n[:-1]), sum(n)) for k, n in self.nodes_by_hop.items()}
            for name, relation in self._relations.items():
                part, fanout = newest[relation.owner], max(relation.fanouts[hop], -1)
                block = self._sample(relation, part, fanout, replace, latest)
                self.nodes[relation.neighbor] = block.nodes
                if block.roots is not None:
                    self.roots[relation.neighbor] = block.roots
                self._edges[name].append(Edges(block.dst.add_(part.start), block.src, block.edges))
            for kind, nodes in self.nodes.items():
                self.nodes_by_hop[kind].append(len(nodes) - newest[kind].stop)
        return self

    def edges(self, name: str) -> Edges:
        hops = self._edges[name] or [Edges(self._none, self._none, self._none)]
        return Edges(*map(torch.cat, zip(*hops)))

    def edges_by_hop(self, name: str) -> list[int]:
        return [len(hop.ids) for hop in self._edges[name]]

    def _sample(
        self, relation: Relation, part: slice, fanout: int, replace: bool, latest: bool
    ) -> Block:
        nodes, known = self.nodes[relation.owner][part], self.nodes[relation.neighbor]
        roots = self.roots[relation.owner][part] if self.roots else None
        known_roots = self.roots.get(relation.neighbor)
        until = None if self._times is None else self._times[roots]
        if relation.dropped_after is None or until is None or roots is None or known_roots is None:
            return sample_block(
                relation.adjacency,
                nodes,
                fanout,
                known=known,
                roots=roots,
                known_roots=known_roots,
                replace=replace,
                until=until,
                latest=latest,
            )
        picks = sample_edges(relation.adjacency, nodes, fanout, replace=replace)
        picks = picks.only(times_of(picks.neighbors, relation.dropped_after) <= until[picks.owners])
        known, roots, src = relabel(known, picks.neighbors, (known_roots, roots[picks.owners]))
        return Block(picks.offsets, src, picks.owners, picks.edges, known, fanout, roots)


def entry(values: Mapping[str, Value], name: str, what: str) -> Value:
    if name not in values:
        raise bad_argument(f"The type {name!r} has no {what}.", f"Add it beside {sorted(values)}.")
    return values[name]


def times_of(nodes: Tensor, node_times: Tensor) -> Tensor:
    expect_below("The list of nodes", nodes, len(node_times), "node times")
    return node_times[nodes]


def sample_edge_ids(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    """`count` edges of each node in `start`; or, if that is below 1, `factor` of its edges."""
    expect_indices(start=start, rowptr=rowptr)
    # The sampler copies a neighbour for each edge that it picks, and here nobody reads those.
    unread = rowptr.new_empty(max(int(rowptr[-1]), 0) if len(rowptr) else 0)
    adjacency = Adjacency(rowptr, unread)
    if count >= 1 or not len(start):
        return sample_edges(adjacency, start, max(count, 0)).edges
    expect_below("start", start, adjacency.num_nodes)
    counts = ((rowptr[start + 1] - rowptr[start]).cpu().double() * factor).ceil().long()
    owners, edges = [], []
    for fanout in counts.unique().tolist():
        places = (counts == fanout).nonzero()[:, 0].to(start.device)
        picks = sample_edges(adjacency, start[places], max(fanout, 0))
        owners.append(places[picks.owners])
        edges.append(picks.edges)
    return torch.cat(edges)[sorted_by(torch.cat(owners))]
