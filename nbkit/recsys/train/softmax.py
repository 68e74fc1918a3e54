"""The sampled softmax loss on the fused step: each user must pick their item out of a group's.

A batch is cut into groups of `negatives` pairs. For user i and item j of one group,

    logit[i, j] = cosine(i, j) / temperature - log(1 + chance of drawing j / COMMON)
    loss[i] = -log softmax(logit[i])[i]

The other items stand for the whole catalogue, so logit[i, i] also gains log(negatives / items).
Popular items are drawn as negatives the most, and the second term keeps that from burying them.

Every gathered row is thus compared hundreds of times, in three dense products, and each item is
pushed as often as it is pulled. Nothing in a step makes the host wait for the device.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.operands import Batch, Contrast, Masks, Population
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.shuffle import shuffled
from nbkit.recsys.train.trainer import Batches, Trainer

COMMON = 1e-3  # an item drawn more often than this counts for little more as a negative


class SoftmaxTrainer(Trainer):
    def __init__(
        self, data: Dataset, settings: Settings, backend: Training, ranks: Ranks = ALONE
    ) -> None:
        self._seen = Csr(data.train, backend.device)
        super().__init__(data, settings, backend, ranks)
        table = self._table
        if settings.sampling == "user":
            self.population = Population(self._seen)
        bias = torch.from_numpy(-np.log1p(_chances(data.train, settings.sampling) / COMMON))
        self._bias = table.new_zeros(data.nodes)
        self._bias[self._row_of[len(data.users) :]] = bias.to(table)
        self._own_bias = math.log(min(settings.negatives / len(data.items), 1))

    def _sample(self, count: int) -> Tensor:
        seen, seed = self._seen, self.settings.seed
        if self.settings.sampling == "user":
            return self.backend.sample(self.population, seed, self.drawn, count)[:, :2]
        epoch, first = divmod(self.drawn, self.pairs)
        places = torch.arange(first, first + count, device=seen.device)
        edges = shuffled(self.pairs, seed, epoch, places)
        users = torch.searchsorted(seen.offsets, edges, right=True, out_int32=True) - 1
        return torch.stack([users, seen.rows + seen.columns.index_select(0, edges)], 1)

    def _batches(self, samples: Tensor) -> Batches:
        size, float_keys = self.settings.batch, self.backend.prefers_float_keys
        batches = Batch.split(samples, size, len(self._table), trusted=True, float_keys=float_keys)
        biases = self._bias.index_select(0, samples[:, 1]).split(size)
        losses = self._table.new_zeros(len(batches))
        return zip(batches, biases, losses), lambda: self.ranks.all_reduce(losses.clone())

    def _step(self, batch: Batch, bias: Tensor, loss: Tensor) -> None:
        """Each rank takes whole groups, so it needs every column of their rows."""
        settings, ranks, count, rows = self.settings, self.ranks, len(bias), batch.samples.view(-1)
        output, slots = self._forward(Masks(out=self._count_uses(rows))), batch
        losses, gradients = torch.zeros_like(bias), bias.new_empty(count, 2, settings.recdim)
        if ranks.size > 1:
            output = ranks.gather_columns(output.index_select(0, rows), settings.recdim)
            places = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
            slots = Batch(places.view(count, 2), places, len(rows))
            gradients.zero_()
        group = settings.negatives
        groups = ranks.shard(-(-count // group))
        mine = slice(min(groups.start * group, count), min(groups.stop * group, count))
        contrast = Contrast(bias, self._own_bias, settings.temperature, group, mine)
        self.backend.softmax_loss(output, slots, contrast, losses, gradients)
        torch.div(losses.sum(), count, out=loss)
        gradients = ranks.all_reduce(gradients).view(len(rows), -1)[:, self._columns]
        self.backend.sum_slots(gradients.contiguous(), batch, self._gradient)
        self._backward_and_step(count)


def _chances(train: csr_matrix, sampling: str) -> NDArray[np.float64]:
    """How likely a sample is to hold each item."""
    degrees = np.diff(train.indptr)
    shares = np.ones(len(degrees))
    if sampling == "user":
        shares = (degrees < train.shape[1]) / np.maximum(degrees, 1)
    chances: NDArray[np.float64] = train.T @ shares
    return chances / float(chances.sum())
