"""Narrow each node's edges to those that exist at its time. The sampler then picks as usual."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends import chooser
from nbkit.backends.adjacency import expect_below
from nbkit.backends.families.sampling import Sampling
from nbkit.backends.families.sampling.operands import Candidates, Picks
from nbkit.backends.families.sampling.reference import slots_of, sorted_by
from nbkit.errors import bad_argument
from nbkit.ops.sampling.adjacency import Adjacency


def candidates_until(
    adjacency: Adjacency, nodes: Tensor, until: Tensor, latest: int
) -> tuple[Candidates, Tensor]:
    """A graph of the edges that are early enough, and what `nodes` are called there.

    Each node keeps only its `latest` edges, unless that is -1.
    """
    if until.shape != nodes.shape or until.device != nodes.device:
        raise bad_argument(
            f"The seeds' times are {list(until.shape)} on {until.device}, "
            f"for {len(nodes):,} seeds on {nodes.device}.",
            "Give one time for each seed, on the graph's device.",
        )
    if adjacency.is_sorted_by_time:
        among, (begins, ends) = adjacency.candidates, _searched(adjacency, nodes, until)
    else:
        among = _filtered(adjacency, nodes, until, sort=latest >= 0)
        begins, ends = among.offsets[:-1], among.offsets[1:]
    if latest >= 0:
        begins = torch.maximum(begins, ends - latest)
    offsets = torch.stack([begins, ends], 1).view(-1)  # the odd nodes are the gaps, and go unread
    return among._replace(offsets=offsets), 2 * torch.arange(len(nodes), device=nodes.device)


def expect_none_later(adjacency: Adjacency, picks: Picks, until: Tensor) -> None:
    """A search in edges that are not sorted after all could let the future into a sample."""
    times = _times(adjacency, picks.edges, picks.neighbors)
    if bool((times > until.index_select(0, picks.owners)).any()):
        raise bad_argument(
            "A node's edges are not sorted by time.",
            "Sort each node's edges by time, or do not declare them sorted.",
        )


def _searched(adjacency: Adjacency, nodes: Tensor, until: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's first slot and its first late one: a binary search in all the rows at once."""
    among = adjacency.candidates
    begins, degrees = slots_of(among, nodes)
    ends, stops = begins, begins + degrees
    for digit in reversed(range(int(degrees.amax()).bit_length() if len(nodes) else 0)):
        tried = torch.minimum(ends + 2**digit, stops)
        slots = (tried - 1).clamp_(min=0)
        edges = slots if among.edge_ids is None else among.edge_ids.index_select(0, slots)
        times = _times(adjacency, edges, among.neighbors.index_select(0, slots))
        ends = torch.where(times <= until, tried, ends)
    return begins, ends


def _filtered(adjacency: Adjacency, nodes: Tensor, until: Tensor, sort: bool) -> Candidates:
    """Node i of the result is nodes[i]."""
    among = adjacency.candidates
    backend = chooser.backend_for(adjacency.device, Sampling)
    every = backend.pick(among._replace(weights=None), nodes, -1)
    times = _times(adjacency, every.edges, every.neighbors)
    offsets, owners, edges, neighbors = every.only(times <= until.index_select(0, every.owners))
    if sort:
        order = sorted_by(owners, _times(adjacency, edges, neighbors))
        edges, neighbors = edges[order], neighbors[order]
    return among._replace(offsets=offsets, neighbors=neighbors, edge_ids=edges)


def _times(adjacency: Adjacency, edges: Tensor, neighbors: Tensor) -> Tensor:
    """When each edge and its neighbour both exist."""
    times = []
    for what, known, ids in (
        ("edge times", adjacency.edge_times, edges),
        ("node times", adjacency.node_times, neighbors),
    ):
        if known is not None:
            expect_below("The graph's numbering", ids, len(known), what)
            times.append(known.index_select(0, ids))
    return times[0] if len(times) == 1 else torch.maximum(*times)
