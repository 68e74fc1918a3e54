"""The primitives on torch_npu's operators: the references, less what is bad on an NPU.

torch_npu copies the operands of `scatter_reduce` to the host and back without a word, so every
reduction here is an embedding bag. That also adds in a fixed order.
"""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.ascend import bags
from nbkit.backends.families.aggregate import REDUCERS, Aggregation, Extreme, Sum
from nbkit.backends.families.edgewise import Edgewise
from nbkit.backends.families.training import Training
from nbkit.backends.reference import APPLY
from nbkit.csr import Csr
from nbkit.graph import Rows

VENDOR = "vendor-npu"
VALUES_AT_ONCE = 2**22


class TorchNpu(Training, Sum, Extreme, Edgewise):
    """A family that is not among these bases runs its reference as it is."""

    reference_name = VENDOR
    reducers = REDUCERS
    prefers_float_keys = True

    def _product(self, graph: Csr, x: Tensor) -> Tensor:
        return bags.product(graph, x, graph.columns, graph.weights)

    def _aggregation(self, dtype: torch.dtype) -> Aggregation:
        return TorchNpu(self.device, dtype)

    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None:
        flat = out.flatten(1)
        if reduce in ("max", "min"):
            sign = 1 if reduce == "max" else -1
            best = torch.full_like(flat, -torch.inf, dtype=torch.float32)
            leaders = None if winners is None else winners.fill_(-1).flatten(1)
            for block in _blocks(rows, x):
                _update_maximum(
                    best, leaders, rows, block, _messages(rows, block, op, x, at, w).mul_(sign)
                )
            flat.copy_(best.mul_(sign))
            return

        one_weight = w is None or (op == "mul" and x.shape[1] == 1)
        if one_weight and (at != "e" or x.dtype is torch.float32):  # else widening x costs too much
            weights = None if w is None else w[:, 0].index_select(0, rows.index("e")).float()
            total = bags.product(rows, x.flatten(1).float(), rows.index(at), weights)
        else:
            total = torch.zeros_like(flat, dtype=torch.float32)
            for block in _blocks(rows, x):
                total[block.rows].add_(block.reduce("sum", _messages(rows, block, op, x, at, w)))
        if reduce == "mean":
            total /= rows.degrees.clamp(min=1)[:, None]
        flat.copy_(total)


def _blocks(rows: Rows, x: Tensor) -> list[bags.Block]:
    return bags.blocks_of(rows, max(VALUES_AT_ONCE // (x.shape[1] * x.shape[2]), 1))


def _messages(
    rows: Rows, block: bags.Block, op: str, x: Tensor, at: str, w: Tensor | None
) -> Tensor:
    """A new float32 row for each of the block's slots."""
    values = x.index_select(0, rows.index(at)[block.slots]).float()
    if w is not None:
        weights = w.index_select(0, rows.index("e")[block.slots]).float()
        values = APPLY[op](values, weights[:, :, None])
    return values.flatten(1)


def _update_maximum(
    best: Tensor, leaders: Tensor | None, rows: Rows, block: bags.Block, values: Tensor
) -> None:
    """Let the block's `values` replace those of `best` that they exceed."""
    values.masked_fill_(values.isnan(), -torch.inf)
    top, so_far = (
        block.reduce("max", values).masked_fill_(block.empty, -torch.inf),
        best[block.rows],
    )
    if leaders is not None:
        # Which of equal rows a bag reports is not documented, so a second bag finds the first.
        owners = rows.index(rows.end)[block.slots] - block.rows.start
        places = torch.arange(len(values), device=values.device).float()[:, None]
        earliness = (values == top.index_select(0, owners)) * (len(values) - places)
        first = (len(values) - block.reduce("max", earliness)).masked_fill_(block.empty, 0).int()
        edges = rows.index("e")[block.slots].index_select(0, first.view(-1)).view_as(first)
        leaders[block.rows] = torch.where(top > so_far, edges, leaders[block.rows])
    so_far.copy_(torch.maximum(top, so_far))
