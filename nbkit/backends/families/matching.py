"""Greedy matching: one node at a time on the CPU, and in parallel rounds as the reference."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.adjacency import edge_rows, expect_csr
from nbkit.backends.cases import Inputs
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.errors import bad_argument

MatchArgs = structure(
    "MatchArgs", ("rowptr col weight order partners", c_void_p), ("nodes", c_int64)
)


class Matching(Backend):
    family = "matching"
    dtypes = ()

    def match(
        self,
        rowptr: Tensor,
        col: Tensor,
        weight: Tensor | None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Each node's partner, by the rule in families/matching.h. The turns are random."""
        expect_csr(rowptr, col)
        self._expect_here("rowptr", rowptr.device)
        if weight is not None and (weight.shape, weight.device) != (col.shape, col.device):
            raise bad_argument(
                f"weight has shape {tuple(weight.shape)} on {weight.device}, and there are "
                f"{len(col)} edges on {col.device}.",
                "Give one weight for each edge, on the same device.",
            )
        rowptr, col = rowptr.long().contiguous(), col.long().contiguous()
        order = torch.randperm(len(rowptr) - 1, generator=generator, device="cpu")
        if not (library := self.library_for("match")):
            return _match_in_order(*_by_preference(rowptr, col, weight, order), len(order))
        if weight is not None:
            weight = weight.double().resolve_neg().contiguous()
        partners = torch.full_like(order, -1)
        arrays = map(library.address, (rowptr, col, weight, order, partners))
        library.call("nb_match", MatchArgs(*arrays, len(order)))
        return partners

    @staticmethod
    def suite() -> Suite:
        return Suite(Matching, [_cases], [(1, 1)])


def _by_preference(
    rowptr: Tensor, col: Tensor, weight: Tensor | None, order: Tensor
) -> tuple[Tensor, Tensor]:
    """The edges by their row's turn, and within a row from the one that it would take first."""
    row = edge_rows(rowptr, col)
    if weight is None:
        preferred = (row != col).nonzero()[:, 0]
    else:
        preferred = (weight >= 0).nonzero()[:, 0].flip(0)
        preferred = preferred[weight.detach()[preferred].argsort(descending=True, stable=True)]
    # A node's last resort is a loop: to stay alone, which also takes it from later nodes' reach.
    nodes = torch.arange(len(order), device=col.device)
    row, col = torch.cat([row[preferred], nodes]), torch.cat([col[preferred], nodes])
    by_turn = order.argsort().to(col.device)[row].argsort(stable=True)
    return row[by_turn], col[by_turn]


def _match_in_order(row: Tensor, col: Tensor, count: int) -> Tensor:
    """What taking each edge in turn gives, if both its ends are still unmatched.

    An edge that is the earliest at both its ends is taken whatever happens elsewhere, so a round
    takes all of those at once.
    """
    partners = torch.full((count,), -1, dtype=torch.int64, device=row.device)
    proposals = torch.empty_like(partners)
    # Both ends of every edge, grouped by node and in the edges' order within it.
    node, order = torch.stack([row, col], dim=1).view(-1).sort(stable=True)
    other = torch.stack([col, row], dim=1).view(-1)[order]
    while len(node):
        is_earliest = torch.cat([node.new_ones(1, dtype=torch.bool), node[1:] != node[:-1]])
        earliest = is_earliest.nonzero()[:, 0]
        suitors, wanted = node[earliest], other[earliest]
        proposals[suitors] = wanted
        partners[suitors] = wanted.masked_fill(proposals[wanted] != suitors, -1)
        is_free = partners < 0
        left = (is_free.index_select(0, node) & is_free.index_select(0, other)).nonzero()[:, 0]
        node, other = node.index_select(0, left), other.index_select(0, left)
    return partners


def _cases(backend: Matching, inputs: Inputs, heads: int, width: int) -> Answers:
    """A directed graph with loops, repeated edges, and weights that tie or are negative."""
    rowptr = inputs.integers([0, *inputs.rng.integers(5, size=30).cumsum()])
    col = inputs.integers(inputs.rng.integers(30, size=int(rowptr[-1])))
    weight = inputs.floats(inputs.rng.integers(-1, 3, size=len(col)))
    generator = torch.Generator().manual_seed(0)
    yield "match", backend.match(rowptr, col, None, generator)
    yield "match with weights", backend.match(rowptr, col, weight, generator)
