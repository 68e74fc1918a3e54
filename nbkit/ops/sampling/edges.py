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
from nbkit.backends.families.sampling.operands import REFUSED, Picks, Refused
from nbkit.errors import bad_argument
from nbkit.ops.sampling import times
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
    until = until if adjacency.has_times else None
    if until is not None:
        among, nodes = times.candidates_until(adjacency, nodes, until, fanout if latest else -1)
    picks = backend.pick(
        among, nodes, fanout, replace, key % 2**64, may_pad and until is None and exclude is None
    )
    if until is not None and adjacency.is_sorted_by_time:
        times.expect_none_later(adjacency, picks, until)
    if exclude is None or not len(exclude):
        return picks
    expect_indices(graph=adjacency.offsets, exclude=exclude)
    places = backend.relabel(exclude.long().contiguous(), picks.edges.clone()).labels
    return picks.only(places >= len(exclude))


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
