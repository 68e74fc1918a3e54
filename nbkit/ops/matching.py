"""Graclus: greedy matching of each node with a neighbor, on the graph's own device."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.matching import Matching


def graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    """For each node, the lower number in its pair, or its own if it stays alone.

    The nodes take turns in a random order, and each takes its first unmatched neighbor. With
    `weight` it takes the last of the heaviest, and never one of negative weight.
    """
    partners = backend_for(rowptr.device, Matching).match(rowptr, col, weight)
    nodes = torch.arange(len(partners), device=partners.device)
    return torch.minimum(partners, nodes).to(rowptr.dtype)
