"""pyg_lib.partition."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.ops import partition
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("pyg")
_OPERATORS.define(
    "metis(Tensor rowptr, Tensor col, int num_partitions, Tensor? node_weight=None, "
    "Tensor? edge_weight=None, bool recursive=False) -> Tensor"
)(partition.metis)


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_partitions: int,
    node_weight: Optional[Tensor] = None,
    edge_weight: Optional[Tensor] = None,
    recursive: bool = False,
) -> Tensor:
    """The part of each node, by METIS."""
    parts: Tensor = torch.ops.pyg.metis(
        rowptr, col, num_partitions, node_weight, edge_weight, recursive
    )
    return parts
