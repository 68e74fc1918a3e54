"""What the sampler reads: a graph's edges grouped by node, and what guides the choice."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nbkit.backends.adjacency import expect_indices
from nbkit.backends.families.sampling.operands import Candidates
from nbkit.backends.families.sampling.picks import WEIGHTS
from nbkit.errors import bad_argument
from nbkit.graph import Graph


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Node v's neighbours are neighbors[offsets[v] : offsets[v + 1]], as in a CSC or CSR matrix.

    The tensors are not copied, and their contents are checked only where a sample reads them, so
    this takes no time for a large graph. Integers may be int32 or int64.
    """

    offsets: Tensor
    neighbors: Tensor
    edge_ids: Tensor | None = None  # one for each of `neighbors`; None stands for 0, 1, 2...
    weights: Tensor | None = None  # by edge id; a mask of booleans serves too
    edge_times: Tensor | None = None  # by edge id
    node_times: Tensor | None = None  # by neighbour
    is_sorted_by_time: bool = False  # within each node's edges, which lets a search find them
    zero_weight: float = 0.0  # what a weight of 0 counts as; by default it is never sampled

    def __post_init__(self) -> None:
        ids = {} if self.edge_ids is None else {"edge_ids": self.edge_ids}
        expect_indices(offsets=self.offsets, neighbors=self.neighbors, **ids)
        for name in ("edge_ids", "weights", "edge_times", "node_times"):
            vector, edges = getattr(self, name), len(self.neighbors)
            if vector is None:
                continue
            is_by_slot = name == "edge_ids" or (self.edge_ids is None and name != "node_times")
            if vector.dim() != 1 or (is_by_slot and len(vector) != edges):
                raise bad_argument(
                    f"{name} has shape {list(vector.shape)}, and there are {edges:,} edges.",
                    f"Give one value for each {'node' if name == 'node_times' else 'edge'}.",
                )
            if vector.device != self.device:
                raise bad_argument(
                    f"{name} is on {vector.device}, and the graph is on {self.device}.",
                    "Move them to one device.",
                )

    @classmethod
    def of(cls, graph: Graph, **options: Any) -> Adjacency:
        """Each node's incoming edges. `options` are weights and times."""
        rows = graph.rows("v")
        return cls(rows.offsets, rows.index("u"), rows.index("e"), **options)

    @property
    def device(self) -> torch.device:
        return self.offsets.device

    @property
    def num_nodes(self) -> int:
        """Of those that edges can be sampled for."""
        return max(len(self.offsets) - 1, 0)

    @property
    def has_times(self) -> bool:
        return self.edge_times is not None or self.node_times is not None

    @cached_property
    def candidates(self) -> Candidates:
        """As the kernels take it."""
        ids, weights = self.edge_ids, self.weights
        if weights is not None:
            weights = weights.detach()
            weights = (weights if weights.dtype in WEIGHTS else weights.float()).contiguous()
        return Candidates(
            self.offsets.contiguous(),
            self.neighbors.contiguous(),
            None if ids is None else ids.contiguous(),
            weights,
            self.zero_weight,
        )
