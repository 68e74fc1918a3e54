"""What the sampling primitives take and give."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

REFUSED = 2**31  # kRefused in csrc/families/sampling.h
GPU_BLOCK = 256  # kBlock in csrc/gpu/lanes.h


class Refused(ValueError):
    """A node, an offset or a weight is out of range, or the sample has 2**31 edges or more."""


class Candidates(NamedTuple):
    """Node v's edges fill slots offsets[v] .. offsets[v + 1]. The integers are int32 or int64."""

    offsets: Tensor
    neighbors: Tensor  # by slot
    edge_ids: Tensor | None = None  # by slot; None stands for 0, 1, 2...
    weights: Tensor | None = None  # by edge id
    zero_weight: float = 0.0  # what a weight of 0 counts as


class Picks(NamedTuple):
    """Edges grouped by the node that they were picked for. All four vectors are int64."""

    offsets: Tensor  # the edges of the i-th node are offsets[i] .. offsets[i + 1]
    owners: Tensor  # for each edge: that i,
    edges: Tensor  # its id,
    neighbors: Tensor  # and the node at its other end

    def only(self, is_kept: Tensor) -> Picks:
        before = torch.cat([self.offsets.new_zeros(1), is_kept.cumsum(0)])
        kept = is_kept.nonzero()[:, 0]
        by_edge = (each.index_select(0, kept) for each in self[1:])
        return Picks(before.index_select(0, self.offsets), *by_edge)


class Labels(NamedTuple):
    nodes: Tensor  # the known ones, and then the new ones in the order of their first appearance
    roots: Tensor | None  # of each of `nodes`
    labels: Tensor  # for each node that was found, its first place in `nodes`
