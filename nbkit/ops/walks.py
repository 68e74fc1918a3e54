"""Random walks, uniform or with node2vec's second-order bias, on the graph's own device.

The random numbers come from torch's CPU generator, so one seed gives the same walks everywhere.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nbkit.backends import splitmix
from nbkit.backends.adjacency import edge_rows, expect_below, expect_csr, expect_indices
from nbkit.errors import bad_argument

MOST_PROPOSALS = 2**20  # in one round of rejection sampling, unless there are more walks


class Bias(NamedTuple):
    """The weight of a step, by where it ends relative to the node before the current one."""

    outward: float = 1.0
    to_a_neighbor: float = 1.0  # at a node with an edge to it
    back: float = 1.0
    back_to_a_loop: float = 1.0  # both: that node has a self-loop

    @classmethod
    def node2vec(cls, p: float, q: float) -> Bias:
        if not (0 < p < math.inf and 0 < q < math.inf):
            raise bad_argument(f"p is {p} and q is {q}.", "Both must be positive and finite.")
        return cls(1 / q, 1.0, 1 / p, 1 / p)


UNIFORM = Bias()


def random_walks(
    rowptr: Tensor, col: Tensor, starts: Tensor, length: int, bias: Bias = UNIFORM
) -> tuple[Tensor, Tensor]:
    """The nodes, (walks, length + 1), and the edges, (walks, length), as places in `col`.

    A walk stays at a node that has no edges, and the edge is then -1. A uniform walk takes no time
    for the parts of the graph that it does not visit.
    """
    expect_indices(rowptr=rowptr, col=col, start=starts)
    expect_below("start", starts, len(rowptr) - 1)
    if length < 0:
        raise bad_argument(f"walk_length is {length}.", "Ask for zero or more steps.")
    nodes = starts.long().expand(length + 1, -1).clone(memory_format=torch.contiguous_format)
    edges = torch.full_like(nodes[1:], -1)
    if len(col) and len(starts):
        try:
            _walk(rowptr, col, nodes, edges, bias)
        except (IndexError, RuntimeError):
            expect_csr(rowptr, col)  # names the cause, if it is the graph
            raise
    return nodes.T.to(starts.dtype).contiguous(), edges.T.to(starts.dtype).contiguous()


def _walk(rowptr: Tensor, col: Tensor, nodes: Tensor, edges: Tensor, bias: Bias) -> None:
    """Fill in a row of `nodes` and of `edges` for each step."""
    draws = _uniform(edges.T.shape, col.device).T.contiguous()
    second_order = _SecondOrder(rowptr, col, bias) if len(set(bias)) > 1 else None
    for step, here in enumerate(nodes[:-1]):
        first = rowptr.index_select(0, here).long()
        degrees = rowptr[1:].index_select(0, here) - first
        edge = _pick(first, degrees, draws[step])
        if second_order and step:
            second_order.redraw(edge, first, degrees, nodes[step - 1])
        if (is_stuck := degrees == 0).any():
            there = col.index_select(0, edge.masked_fill(is_stuck, 0))
            nodes[step + 1] = torch.where(is_stuck, here, there)
            edges[step] = edge.masked_fill_(is_stuck, -1)
        else:
            nodes[step + 1], edges[step] = col.index_select(0, edge), edge
    expect_below("col", nodes[-1], len(rowptr) - 1)


def _uniform(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.rand(shape, dtype=torch.float32, device="cpu").to(device)


def _pick(first: Tensor, degrees: Tensor, draws: Tensor) -> Tensor:
    return (draws * degrees).long().add_(first)


class _SecondOrder:
    """Rejection sampling: propose edges uniformly, and accept each in proportion to its weight."""

    def __init__(self, rowptr: Tensor, col: Tensor, bias: Bias) -> None:
        self._col, self._num_nodes = col, len(rowptr) - 1
        self._home = col.device if splitmix.works_on(col.device) else torch.device("cpu")
        keys = self._keys_of(edge_rows(rowptr, col), col)
        self._keys = keys.sort().values if (keys[1:] < keys[:-1]).any() else keys
        self._chances = torch.tensor([weight / max(bias) for weight in bias], device=col.device)

    def redraw(self, edge: Tensor, first: Tensor, degrees: Tensor, previous: Tensor) -> None:
        """Replace `edge` wherever there is a choice. Each round proposes more for fewer walks."""
        waiting, tries = (degrees > 1).nonzero(), 1  # a column of walks
        while len(waiting):
            draws, verdicts = _uniform((2, len(waiting), tries), edge.device)
            proposed = _pick(first[waiting], degrees[waiting], draws)
            accepted = self._accepts(self._col[proposed].long(), previous[waiting], verdicts).int()
            winner = accepted.argmax(1, keepdim=True)
            edge[waiting] = proposed.gather(1, winner)
            waiting = waiting[accepted.gather(1, winner)[:, 0] == 0]
            tries = max(min(2 * tries, MOST_PROPOSALS // max(len(waiting), 1)), 1)

    def _accepts(self, there: Tensor, previous: Tensor, verdicts: Tensor) -> Tensor:
        """Looking an edge up is slow, so it is done only where the answer turns on it."""
        kinds = 2 * (there == previous)
        without_edge, with_edge = (verdicts < self._chances[kinds + n] for n in (0, 1))
        walk, proposal = (without_edge != with_edge).nonzero().unbind(1)
        keys = self._keys_of(there[walk, proposal], previous[walk, 0])
        places = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
        without_edge[walk, proposal] ^= (self._keys[places] == keys).to(there.device)
        return without_edge

    def _keys_of(self, rows: Tensor, columns: Tensor) -> Tensor:
        """One number for each edge. It takes 64 bits, so it is on the host if the device has 32."""
        return torch.add(columns.to(self._home), rows.to(self._home), alpha=self._num_nodes)
