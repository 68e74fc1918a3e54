"""Pick the edges of some nodes. Time narrows the candidates before, and exclusion comes after."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nbkit.backends import chooser
from nbkit.backends.adjacency import expect_below, expect_indices
from nbkit.backends.families.sampling import Sampling
from nbkit.backends.families.sampling.operands import REFUSED, Candidates, Picks, Refused
from nbkit.backends.families.sampling.reference import slots_of, sorted_by
from nbkit.errors import bad_argument
from nbkit.ops.sampling.adjacency import Adjacency

__all__ = ["Picks", "sample_edges"]


def sample_edges(
    adjacency: Adjacency,
    nodes: Tensor,
    fanout: int,
    *,
    replace: bool = False,
    exclude: Tensor | None = None,
    until: Tensor | None = None,
    latest: bool = False,
    key: int | None = None,
) -> Picks:
    """Up to `fanout` edges of each of `nodes`, or all for -1. Nothing is relabelled.

    `exclude` lists edge ids that are dropped from the sample, as in DGL. `until` has a time for
    each node, and no later edge or neighbour is a candidate; with `latest`, only the latest
    `fanout` are. `key` fixes the sample, and is by default drawn from torch's CPU generator.
    """
    with naming_the_cause(adjacency, nodes):
        return pick(adjacency, nodes, fanout, replace, exclude, until, latest, key, may_pad=False)


def pick(
    adjacency: Adjacency,
    nodes: Tensor,
    fanout: int,
    replace: bool,
    exclude: Tensor | None,
    until: Tensor | None,
    latest: bool,
    key: int | None,
    may_pad: bool,
) -> Picks:
    """`sample_edges`, with the `may_pad` and the `Refused` of `Sampling.pick`."""
    expect_indices(graph=adjacency.offsets, seeds=nodes)
    fanout, nodes = checked_fanout(fanout), nodes.long().contiguous()
    if key is None:
        key = new_key() if fanout > 0 else 0
    backend, among = chooser.backend_for(adjacency.device, Sampling), adjacency.candidates
    if until is not None and adjacency.has_times:
        if until.shape != nodes.shape or until.device != nodes.device:
            raise bad_argument(
                f"The seeds' times are {list(until.shape)} on {until.device}, "
                f"for {len(nodes):,} seeds on {nodes.device}.",
                "Give one time for each seed, on the graph's device.",
            )
        narrow = _searched if adjacency.is_sorted_by_time else _filtered
        among, nodes = _windows(*narrow(adjacency, nodes, until, latest), fanout if latest else -1)
    if exclude is None or not len(exclude):
        return backend.pick(among, nodes, fanout, replace, key % 2**64, may_pad)
    expect_indices(graph=adjacency.offsets, exclude=exclude)
    picks = backend.pick(among, nodes, fanout, replace, key % 2**64)
    excluded = backend.relabel(exclude.long().contiguous(), picks.edges.clone()).labels
    return only(picks, excluded >= len(exclude))


def only(picks: Picks, is_kept: Tensor) -> Picks:
    before = torch.cat([picks.offsets.new_zeros(1), is_kept.cumsum(0)])
    kept = is_kept.nonzero()[:, 0]
    by_edge = (each.index_select(0, kept) for each in picks[1:])
    return Picks(before.index_select(0, picks.offsets), *by_edge)


def new_key() -> int:
    """From torch's CPU generator, which `torch.manual_seed` sets and each loader worker reseeds."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def checked_fanout(fanout: Any) -> int:
    if not hasattr(fanout, "__index__") or operator.index(fanout) < -1:
        raise bad_argument(
            f"A fan-out cannot be {fanout!r}.", "Give an integer of 0 or more, or -1 for all edges."
        )
    return min(operator.index(fanout), REFUSED - 1)


@contextmanager
def naming_the_cause(adjacency: Adjacency, nodes: Tensor) -> Iterator[None]:
    """A kernel reports only that something is wrong. Finding out what may take a pass."""
    try:
        yield
    except Refused:
        expect_below("The list of nodes to sample for", nodes, adjacency.num_nodes)
        offsets, weights, edges = adjacency.offsets, adjacency.weights, len(adjacency.neighbors)
        if bool((offsets[1:] < offsets[:-1]).any() | (offsets[0] < 0) | (offsets[-1] > edges)):
            raise bad_argument(
                f"The graph's offsets do not rise from 0 to {edges:,}, the number of edges.",
                "Give the place at which each node's neighbours begin, and then the end.",
            ) from None
        if weights is not None and adjacency.edge_ids is not None:
            expect_below("edge_ids", adjacency.edge_ids, len(weights), "weights")
        if weights is not None and not bool(((weights >= 0) & (weights < torch.inf)).all()):
            raise bad_argument(
                "A sampling weight is negative, infinite or NaN.",
                "Give each edge one finite weight of 0 or more.",
            ) from None
        raise bad_argument(
            f"The sample would have more than {REFUSED - 1:,} edges.",
            "Use fewer seeds or a smaller fan-out.",
        ) from None


Windows = tuple[Candidates, Tensor, Tensor]  # and each node's first slot there, and its end


def _searched(adjacency: Adjacency, nodes: Tensor, until: Tensor, latest: bool) -> Windows:
    """A binary search in all the rows at once, a binary digit at a time."""
    among = adjacency.candidates
    begins, degrees = slots_of(among, nodes)
    ends, stops = begins, begins + degrees
    for digit in reversed(range(int(degrees.amax()).bit_length() if len(nodes) else 0)):
        tried = torch.minimum(ends + 2**digit, stops)
        slots = (tried - 1).clamp_(min=0)
        edges = slots if among.edge_ids is None else among.edge_ids.index_select(0, slots)
        times = _times(adjacency, edges, among.neighbors.index_select(0, slots))
        ends = torch.where(times <= until, tried, ends)
    return among, begins, ends


def _filtered(adjacency: Adjacency, nodes: Tensor, until: Tensor, latest: bool) -> Windows:
    among = adjacency.candidates
    backend = chooser.backend_for(adjacency.device, Sampling)
    every = backend.pick(among._replace(weights=None), nodes, -1)
    times = _times(adjacency, every.edges, every.neighbors)
    offsets, owners, edges, neighbors = only(every, times <= until[every.owners])
    if latest:
        order = sorted_by(owners, _times(adjacency, edges, neighbors))
        edges, neighbors = edges[order], neighbors[order]
    return among._replace(neighbors=neighbors, edge_ids=edges), offsets[:-1], offsets[1:]


def _windows(
    among: Candidates, begins: Tensor, ends: Tensor, longest: int
) -> tuple[Candidates, Tensor]:
    """A graph in which node 2 * i has window i, or the end of it, and those nodes."""
    if longest >= 0:
        begins = torch.maximum(begins, ends - longest)
    offsets = torch.stack([begins, ends], 1).view(-1)
    return among._replace(offsets=offsets), 2 * torch.arange(len(ends), device=ends.device)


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
