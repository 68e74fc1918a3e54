"""Graclus: greedy matching of each node with a neighbor, on the graph's own device."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.ops.adjacency import edge_rows


def graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    """For each node, the lower number in its pair, or its own if it stays alone.

    The nodes take turns in a random order, and each takes its first unmatched neighbor. With
    `weight` it takes the last of the heaviest, and never one of negative weight.
    """
    row, col, count = edge_rows(rowptr, col), col.long(), len(rowptr) - 1
    if weight is None:
        preferred = (row != col).nonzero()[:, 0]
    elif weight.shape == col.shape:
        preferred = (weight >= 0).nonzero()[:, 0].flip(0)
        preferred = preferred[weight.detach()[preferred].argsort(descending=True, stable=True)]
    else:
        summary = f"weight has shape {tuple(weight.shape)}, and there are {len(col)} edges."
        raise bad_argument(summary, "Give one weight for each edge.")

    # A node's last resort is a loop: to stay alone, which also takes it from later nodes' reach.
    nodes = torch.arange(count, device=col.device)
    row, col = torch.cat([row[preferred], nodes]), torch.cat([col[preferred], nodes])
    turns = torch.randperm(count, device="cpu").argsort().to(col.device)
    order = turns[row].argsort(stable=True)
    return _match_in_order(row[order], col[order], count).to(rowptr.dtype)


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
    return torch.minimum(partners, torch.arange(count, device=row.device))
