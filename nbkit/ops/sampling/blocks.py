"""Sampled edges, relabelled as blocks, from hop to hop."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from nbkit.backends import chooser
from nbkit.backends.adjacency import expect_indices
from nbkit.backends.families.sampling import Sampling
from nbkit.backends.families.sampling.operands import Labels, Picks
from nbkit.errors import bad_argument
from nbkit.graph import Graph
from nbkit.ops.sampling.adjacency import Adjacency
from nbkit.ops.sampling.edges import checked_fanout, naming_the_cause, new_key, pick
from nbkit.ops.sampling.grouped import GroupedGraph


@dataclass(frozen=True, eq=False)
class Block:
    """One hop's edges, from `nodes[src[e]]` to the seed at `dst[e]`. All tensors are int64."""

    offsets: Tensor  # the edges of seed i are offsets[i] .. offsets[i + 1]
    src: Tensor
    dst: Tensor
    edges: Tensor  # their ids in the whole graph
    nodes: Tensor  # the known nodes, by default the seeds, and then the new ones
    fanout: int  # no seed has more edges, unless it is -1
    roots: Tensor | None = None  # in a disjoint sample, the first seed that each node comes from

    @cached_property
    def graph(self) -> Graph:
        """For `gspmm` and the other operators. Its edges are grouped already."""
        ends = self.src.new_empty(2, len(self.src), dtype=torch.int32)
        ends[0], ends[1] = self.src, self.dst
        return GroupedGraph(ends, self.offsets, len(self.nodes), self.fanout)


def sample_neighbors(
    graph: Graph | Adjacency,
    seeds: Tensor | ArrayLike,
    fanouts: Sequence[int],
    *,
    replace: bool = False,
    exclude: Tensor | None = None,
    disjoint: bool = False,
    until: Tensor | None = None,
    latest: bool = False,
    key: int | None = None,
) -> list[Block]:
    """A block for each layer, input layer first, as DGL's NeighborSampler orders them.

    The last block has up to fanouts[-1] edges into each seed, or all for -1. Each earlier block has
    edges into all the nodes of the next. With `disjoint`, seeds share no node. `until` gives each
    seed a time, and implies `disjoint`. `sample_edges` describes the other options.
    """
    adjacency = Adjacency.of(graph) if isinstance(graph, Graph) else graph
    if not isinstance(adjacency, Adjacency):
        raise bad_argument(
            f"A {type(graph).__name__} cannot be sampled.", "Give a Graph or an Adjacency."
        )
    if not hasattr(fanouts, "__len__"):
        raise bad_argument(f"fanouts is {fanouts!r}.", "Give a list with one for each layer.")
    if not isinstance(seeds, Tensor):
        seeds = torch.as_tensor(seeds, device=adjacency.device)
        seeds = seeds if seeds.numel() else seeds.long()
    if (until is not None) != adjacency.has_times or (latest and until is None):
        raise bad_argument(
            "Sampling by time needs times for both the graph and the seeds.",
            "Give the Adjacency edge_times or node_times, and pass `until`.",
        )
    layers = [checked_fanout(fanout) for fanout in fanouts]
    keys = random.Random(new_key() if key is None else key)
    nodes, roots = seeds, None
    if disjoint or until is not None:
        roots = torch.arange(seeds.numel(), device=seeds.device)
    blocks: list[Block] = []
    for fanout in reversed(layers):
        block = sample_block(
            adjacency,
            nodes,
            fanout,
            roots=roots,
            replace=replace,
            exclude=exclude,
            until=until if until is None or not blocks else until[roots],
            latest=latest,
            key=keys.getrandbits(64),
        )
        nodes, roots, blocks = block.nodes, block.roots, [block, *blocks]
    return blocks


def sample_block(
    adjacency: Adjacency,
    nodes: Tensor,
    fanout: int,
    *,
    known: Tensor | None = None,
    roots: Tensor | None = None,
    known_roots: Tensor | None = None,
    replace: bool = False,
    exclude: Tensor | None = None,
    until: Tensor | None = None,
    latest: bool = False,
    key: int | None = None,
) -> Block:
    """One hop along one edge type: `sample_edges` and `relabel`, with one wait for a GPU.

    `known` are the nodes of the neighbours' type that have numbers already, by default `nodes`. For
    a disjoint sample, give the `roots` of `nodes` and the `known_roots` of `known`.
    """
    if known is None:
        known, known_roots = nodes, roots
    with naming_the_cause(adjacency, nodes):
        may_pad = roots is None
        picks = pick(adjacency, nodes, fanout, replace, exclude, until, latest, key, may_pad)
        both = None
        if roots is not None and known_roots is not None:
            both = known_roots.long().contiguous(), roots.long().index_select(0, picks.owners)
        backend = chooser.backend_for(adjacency.device, Sampling)
        found = backend.relabel(
            known.long().contiguous(), picks.neighbors, both, picks.offsets[-1:]
        )
    size = len(found.labels)
    return Block(
        picks.offsets,
        found.labels,
        picks.owners[:size],
        picks.edges[:size],
        found.nodes,
        checked_fanout(fanout),
        found.roots,
    )


def relabel(known: Tensor, found: Tensor, roots: tuple[Tensor, Tensor] | None = None) -> Labels:
    """Append to `known` what it lacks of `found`, and give the place of each of `found` there.

    `roots` has the roots of both, and nodes with different roots then differ.
    """
    expect_indices(known=known, found=found)
    if roots is not None:
        roots = roots[0].long().contiguous(), roots[1].long().contiguous()
    copy = found.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    return chooser.backend_for(known.device, Sampling).relabel(
        known.long().contiguous(), copy, roots
    )


def edges_among(picks: Picks, known: Tensor, roots: tuple[Tensor, Tensor] | None = None) -> Picks:
    """Those of `picks` whose neighbours are in `known`, and are now given by their places there.

    With all the edges of `known` as `picks`, that is the subgraph which those nodes induce.
    """
    places = relabel(known, picks.neighbors, roots).labels
    return picks._replace(neighbors=places).only(places < len(known))
