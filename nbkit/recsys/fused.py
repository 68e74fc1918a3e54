"""The fast training step: the same numbers as lightgcn.py under autograd and Adam.

With A the adjacency, the sum of K layers is `h = x; K times: h = A h + x`, so no layer is kept.
A is symmetric, so the backward pass is the same recurrence on the gradient. The loss reads only
the batch's rows, so the last forward layer computes only those, and the first backward layer
reads only those. The last backward layer hands its sums straight to Adam.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.graph import Graph
from nbkit.ops.kernels import NO_MASKS, Kernels, Masks
from nbkit.ops.operands import Adam, Batch, Population
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.lightgcn import initial_table
from nbkit.recsys.settings import Settings

TABLES = 6  # of [nodes, recdim] floats, which is nearly all of the memory
SAMPLED_AT_ONCE = 2**20  # triples; bounds the memory of an epoch on a large graph


class FusedTrainer:
    def __init__(self, data: Dataset, settings: Settings, kernels: Kernels) -> None:
        self.settings, self.kernels, device = settings, kernels, kernels.device
        # With no layers this is matrix factorisation: one pass over a graph with no edges.
        adjacency = data.adjacency() if settings.layer else sp.csr_matrix((data.nodes, data.nodes))
        self.graph = Graph(adjacency, device)
        self.population = Population(Graph(data.train, device))
        self.pairs = int(data.train.nnz)
        self.table = initial_table(data, settings).to(device)
        self.steps = self.drawn = 0
        self._passes = max(settings.layer, 1)
        self._mean, self._variance, self._gradient, *self._buffers = (
            torch.zeros_like(self.table) for _ in range(TABLES - 1)
        )
        self._uses = torch.zeros(data.nodes, dtype=torch.int32, device=device)
        self._one = torch.ones(1, dtype=torch.int32, device=device)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.pairs // self.settings.batch)

    def epoch(self, after_step: Callable[[], object] = lambda: None) -> float:
        """Train on as many triples as there are pairs, and return the mean loss of the batches.

        Reading that loss is the only time that the host waits for the device.
        """
        losses = [self.run(batches, after_step) for batches in self._draw_epoch()]
        return float(torch.cat(losses).double().mean())

    def run(self, batches: list[Batch], after_step: Callable[[], object] = lambda: None) -> Tensor:
        """Take a step for each of `batches`, all of one size, and return their losses."""
        terms = self.table.new_empty(len(batches), 2, len(batches[0].triples))
        for batch, into in zip(batches, terms):
            self._step(batch, into)
            after_step()
        margin, squares = terms.unbind(1)
        losses: Tensor = (F.softplus(margin) + self.settings.decay / 2 * squares).mean(1)
        return losses

    def vectors(self) -> Tensor:
        """The propagated vectors of the users and then the items."""
        return self._forward(NO_MASKS) / (self.settings.layer + 1)

    def _draw_epoch(self) -> Iterator[list[Batch]]:
        size, end = self.settings.batch, self.drawn + self.pairs
        while self.drawn < end:
            left = end - self.drawn
            count = min(left, max(SAMPLED_AT_ONCE, size)) // size * size or left
            triples = self.kernels.sample(self.population, self.settings.seed, self.drawn, count)
            self.drawn += count
            yield Batch.split(triples, size, len(self.table), trusted=True)

    def _forward(self, last_layer: Masks) -> Tensor:
        total = self.table
        for layer in range(1, self._passes + 1):
            masks = last_layer if layer == self._passes else NO_MASKS
            self.kernels.spmm(self.graph, total, self._buffers[layer % 2], self.table, masks)
            total = self._buffers[layer % 2]
        return total

    def _step(self, batch: Batch, terms: Tensor) -> None:
        kernels, settings, gradient = self.kernels, self.settings, self._gradient
        rows, count = batch.triples.view(-1), batch.triples.shape[0]
        uses = self._uses.zero_().index_add_(0, rows, self._one.expand(3 * count))
        scale = (settings.layer + 1) ** -2  # both sides of a score are means, kept here as sums

        output = self._forward(Masks(out=uses))
        kernels.bpr_loss(output, self.table, batch, scale, terms)
        kernels.bpr_gradient(output, batch, terms[0], scale / count, gradient)

        # Outside the batch's rows `gradient` holds stale values, which the masks hide.
        total, masks = gradient, Masks(x=uses, z=uses)
        for layer in range(1, self._passes):
            kernels.spmm(self.graph, total, self._buffers[layer % 2], gradient, masks)
            total, masks = self._buffers[layer % 2], Masks(z=uses)
        self.steps += 1
        adam = Adam(
            self._mean, self._variance, uses, settings.decay / count, settings.lr, self.steps
        )
        kernels.spmm(self.graph, total, self.table, gradient, masks, adam)
