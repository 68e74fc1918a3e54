"""The fast training step: the same numbers as lightgcn.py under autograd and Adam.

With A the adjacency, the sum of K layers is `h = x; K times: h = A h + x`, so no layer is kept.
A is symmetric, so the backward pass is the same recurrence on the gradient. The loss reads only
the batch's rows, so the last forward layer computes only those, and the first backward layer
reads only those. The last backward layer hands its sums straight to Adam.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.csr import Csr
from nbkit.ops.kernels import NO_MASKS, Kernels, Masks
from nbkit.ops.operands import Adam, Batch, Population, in_rows_of
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.lightgcn import initial_table
from nbkit.recsys.locality import by_community
from nbkit.recsys.settings import Settings

TABLES = 6  # of [nodes, recdim] floats, which is nearly all of the memory
SAMPLED_AT_ONCE = 2**20  # triples; bounds the memory of an epoch on a large graph
CACHED_FLOATS = 2**19  # a table this small stays in a CPU's cache in any order


class FusedTrainer:
    """Its tables hold the nodes in an order of its own, which changes the speed but no bit."""

    def __init__(self, data: Dataset, settings: Settings, kernels: Kernels) -> None:
        self.settings, self.kernels, device = settings, kernels, kernels.device
        # With no layers this is matrix factorisation: one pass over a graph with no edges.
        adjacency = data.adjacency() if settings.layer else sp.csr_matrix((data.nodes, data.nodes))
        order = np.arange(data.nodes)
        if device.type == "cpu" and settings.layer and data.nodes * settings.recdim > CACHED_FLOATS:
            order = by_community(adjacency, len(data.users))
        self.population = Population(Csr(data.train, device))
        self.pairs = int(data.train.nnz)
        self.steps = self.drawn = 0
        self._graph = Csr(adjacency, device, order)
        self._row_of = torch.from_numpy(np.argsort(order)).to(device, torch.int32)
        self._table = initial_table(data, settings)[order].to(device)
        self._passes = max(settings.layer, 1)
        self._mean, self._variance, self._gradient, *self._buffers = (
            torch.zeros_like(self._table) for _ in range(TABLES - 1)
        )
        self._uses = torch.zeros(data.nodes, dtype=torch.int32, device=device)
        self._one = torch.ones(1, dtype=torch.int32, device=device)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.pairs // self.settings.batch)

    def table(self) -> Tensor:
        """A copy of the learnt vectors of the users and then the items."""
        return self._table[self._row_of]

    def vectors(self) -> Tensor:
        """The same after propagation."""
        return self._forward(NO_MASKS)[self._row_of].div_(self.settings.layer + 1)

    def epoch(self, after_step: Callable[[], object] = lambda: None) -> float:
        """Train on as many triples as there are pairs, and return the mean loss of the batches.

        Reading that loss is the only time that the host waits for the device.
        """
        size, losses = self.settings.batch, []
        at_once = max(SAMPLED_AT_ONCE // size, 1) * size
        for done in range(0, self.pairs, at_once):
            count = min(at_once, self.pairs - done)
            triples = self.kernels.sample(self.population, self.settings.seed, self.drawn, count)
            self.drawn += count
            losses.append(self.run(triples, after_step))
        return float(torch.cat(losses).double().mean())

    def run(self, triples: Tensor, after_step: Callable[[], object] = lambda: None) -> Tensor:
        """Take a step for each batch of `triples`, and return the batches' losses."""
        size = self.settings.batch
        batches = Batch.split(self._row_of[triples], size, len(self._table), trusted=True)
        margin, squares = self._table.new_empty(2, len(triples))
        for batch, *terms in zip(batches, margin.split(size), squares.split(size)):
            self._step(batch, *terms)
            after_step()
        losses = F.softplus(margin) + self.settings.decay / 2 * squares
        return torch.cat([group.mean(1) for group in in_rows_of(losses, size)])

    def _forward(self, last_layer: Masks) -> Tensor:
        total = self._table
        for layer in range(1, self._passes + 1):
            masks = last_layer if layer == self._passes else NO_MASKS
            self.kernels.spmm(self._graph, total, self._buffers[layer % 2], self._table, masks)
            total = self._buffers[layer % 2]
        return total

    def _step(self, batch: Batch, margin: Tensor, squares: Tensor) -> None:
        kernels, settings, gradient = self.kernels, self.settings, self._gradient
        rows, count = batch.triples.view(-1), batch.triples.shape[0]
        uses = self._uses.zero_().index_add_(0, rows, self._one.expand(3 * count))
        scale = (settings.layer + 1) ** -2  # both sides of a score are means, kept here as sums

        output = self._forward(Masks(out=uses))
        kernels.bpr_loss(output, self._table, batch, scale, margin, squares)
        kernels.bpr_gradient(output, batch, margin, scale / count, gradient)

        # Outside the batch's rows `gradient` holds stale values, which the masks hide.
        total, masks = gradient, Masks(x=uses, z=uses)
        for layer in range(1, self._passes):
            kernels.spmm(self._graph, total, self._buffers[layer % 2], gradient, masks)
            total, masks = self._buffers[layer % 2], Masks(z=uses)
        self.steps += 1
        adam = Adam(
            self._mean, self._variance, uses, settings.decay / count, settings.lr, self.steps
        )
        kernels.spmm(self._graph, total, self._table, gradient, masks, adam)
