"""The primitives on torch_npu's operators: Reference, less what is bad on an NPU.

torch_npu copies the operands of `scatter_reduce` to the host and back without a word, so every
reduction here is an embedding bag. That also adds in a fixed order.
"""

from __future__ import annotations

import copy
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.ascend import bags
from nbkit.backends.operands import Population
from nbkit.backends.reference import APPLY, Reference, entries
from nbkit.csr import Csr
from nbkit.errors import Finding, fall_back
from nbkit.graph import Rows

VENDOR = "vendor-npu"
CPU = torch.device("cpu")
EXACT_FLOATS = 2**24  # float32 holds every integer up to this
RANKED_AT_ONCE = 2**24
VALUES_AT_ONCE = 2**22


class TorchNpu(Reference):
    name = VENDOR
    prefers_float_keys = True

    def _product(self, graph: Csr, x: Tensor) -> Tensor:
        return bags.product(graph, x, graph.columns, graph.weights)

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        if self._samples_rightly:
            return super()._sample(population, seed, first, count)
        return Reference(CPU).sample(_on_host(population), seed, first, count).to(self.device)

    @cached_property
    def _samples_rightly(self) -> bool:
        """The sampler needs 64-bit products that wrap round, which CANN does not promise."""
        population = Population(Csr(sp.csr_matrix(np.tri(9, 11)), self.device))
        expected = Reference(CPU).sample(_on_host(population), 1, 2**40, 64)
        if torch.equal(super()._sample(population, 1, 2**40, 64).cpu(), expected):
            return True
        summary = f"{self.device} does not compute with 64-bit integers as the CPU does."
        remedy = "The results are the same. A newer CANN may fix it."
        fall_back(Finding("npu-integers", summary, remedy), "Samples are drawn on the CPU.")
        return False

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """Reference ranks 64-bit integers, which the AI Cores cannot."""
        if seen.cols >= EXACT_FLOATS:
            return super()._top_k(scores, seen, users, k)
        best = torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        size, length = max(1, RANKED_AT_ONCE // seen.cols), min(k, seen.cols)
        earliness = seen.cols - torch.arange(seen.cols, device=self.device).float()
        for part, who, into in zip(scores.split(size), users.long().split(size), best.split(size)):
            part = part.masked_fill(~(part > -torch.inf), -torch.inf).add_(0.0)  # -0 becomes 0
            part.index_put_(entries(seen, who), part.new_full((), -torch.inf))
            # topk breaks ties as it likes. Take all above the k-th, then its earliest equals.
            bar = part.topk(length).values[:, -1:]
            claims = (earliness * (part == bar)).masked_fill_(part > bar, EXACT_FLOATS)
            columns = claims.topk(length).indices.float().sort(1).values.long()
            values, order = part.gather(1, columns).sort(dim=1, descending=True, stable=True)
            into[:, :length] = columns.gather(1, order).masked_fill_(values == -torch.inf, -1)
        return best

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


def _on_host(population: Population) -> Population:
    """Enough of it to sample from."""
    moved, seen = copy.copy(population), copy.copy(population.seen)
    seen.offsets, seen.columns, seen.device = seen.offsets.cpu(), seen.columns.cpu(), CPU
    moved.seen, moved.users = seen, population.users.cpu()
    return moved
