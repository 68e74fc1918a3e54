"""torch_cluster.sampler."""

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.neighborhoods import sample_edge_ids
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("torch_cluster")
_OPERATORS.define(
    "neighbor_sampler(Tensor start, Tensor rowptr, int count, float factor) -> Tensor"
)(sample_edge_ids)


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """The ids of `size` edges of each node in `start`. A size of at most 1 is a fraction."""
    assert size > 0, "size must be positive"
    count = int(size) if size > 1 else -1
    edges: Tensor = torch.ops.torch_cluster.neighbor_sampler(start, rowptr, count, float(size))
    return edges
