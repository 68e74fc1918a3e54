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
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.contract import Backend
from nbkit.backends.operands import Masks, Population, in_rows_of
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.shuffle import shuffled
from nbkit.recsys.train.trainer import Batches, Trainer

LOGITS_ON_CPU, LOGITS_ON_ACCELERATOR = 2**18, 2**26  # held at once
COMMON = 1e-3  # an item drawn more often than this counts for little more as a negative
RAREST = 1e-37  # a chance that float32 has lost must not make the loss infinite
SHORTEST = 1e-12  # F.normalize's floor under a vector's length


class SoftmaxTrainer(Trainer):
    _spare_rows = 1  # the bin

    def __init__(
        self, data: Dataset, settings: Settings, backend: Backend, ranks: Ranks = ALONE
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
        """A batch's slots are its users and then its items. The slots of a node make one bag.

        Atomic adds would change the bits from run to run, and counting the nodes would wait for
        the device. So there is a bag for every slot, and the empty ones go to the bin.
        """
        steps: list[tuple[Tensor, ...]] = []
        for group in in_rows_of(samples.reshape(-1), 2 * self.settings.batch):
            rows = group.unflatten(1, (-1, 2)).mT.flatten(1)
            nodes, order = rows.sort(dim=1, stable=True)
            last = F.pad(nodes[:, 1:] != nodes[:, :-1], (0, 1), value=True)
            slots = torch.arange(rows.shape[1], device=rows.device)
            starts = (last.roll(1, 1) * slots).cummax(1).values
            targets = torch.where(last, nodes, len(self._table)).long()
            steps += zip(rows, order, starts, targets)
        losses = self._table.new_zeros(len(steps))
        batches = ((*step, loss) for step, loss in zip(steps, losses))
        return batches, lambda: self.ranks.all_reduce(losses.clone())

    def _step(
        self, rows: Tensor, order: Tensor, starts: Tensor, targets: Tensor, loss: Tensor
    ) -> None:
        count = len(rows) // 2
        output = self._forward(Masks(out=self._count_uses(rows)))
        units = self.ranks.gather_columns(output.index_select(0, rows), self.settings.recdim)
        inverse = torch.linalg.vector_norm(units, dim=1).clamp_min_(SHORTEST).reciprocal_()
        units *= inverse[:, None]
        grads = self._contrast(units, self._bias.index_select(0, rows[count:]), loss)
        grads = self.ranks.all_reduce(grads)[:, self._columns].contiguous()
        scales = inverse.div_(self.settings.temperature * count).index_select(0, order)
        sums = F.embedding_bag(order, grads, starts, mode="sum", per_sample_weights=scales)
        self._padded_gradient.index_copy_(0, targets, sums)
        self._backward_and_step(count)

    def _contrast(self, units: Tensor, bias: Tensor, loss: Tensor) -> Tensor:
        """For this rank's share of the groups: set `loss`, and return the slots' gradients.

        They are along the unit sphere, and lack the factor 1 / (temperature * pairs).
        """
        count, heat = len(bias), 1 / self.settings.temperature
        grads = torch.empty_like(units) if self.ranks.size == 1 else torch.zeros_like(units)
        right = torch.ones_like(bias)  # the chance that each user gives their own item
        for pairs, size in self._groups(count):
            users, items = units.view(2, count, -1)[:, pairs].unflatten(1, (-1, size))
            user_grads, item_grads = grads.view(2, count, -1)[:, pairs].unflatten(1, (-1, size))
            logits = units.new_empty(len(users), size, size)
            torch.baddbmm(bias[pairs].view(-1, 1, size), users, items.mT, alpha=heat, out=logits)
            logits.diagonal(0, 1, 2).add_(self._own_bias)
            chances = logits.softmax(2)
            own = chances.diagonal(0, 1, 2)
            right[pairs].view(-1, size).copy_(own)
            own.sub_(1)
            _along_sphere(torch.bmm(chances, items, out=user_grads), users)
            _along_sphere(torch.bmm(chances.mT, users, out=item_grads), items)
        torch.div(right.clamp_min_(RAREST).log_().sum(), -count, out=loss)
        return grads

    def _groups(self, count: int) -> Iterator[tuple[slice, int]]:
        """This rank's pairs, as runs of groups of one size. A batch's last group may be short."""
        size = self.settings.negatives
        most = LOGITS_ON_CPU if self.backend.device.type == "cpu" else LOGITS_ON_ACCELERATOR
        at_once = max(most // size**2, 1) * size
        mine = self.ranks.shard(-(-count // size))
        start, stop = mine.start * size, min(mine.stop * size, count)
        whole = stop // size * size
        for at in range(start, whole, at_once):
            yield slice(at, min(at + at_once, whole)), size
        if start <= whole < stop:
            yield slice(whole, stop), stop - whole


def _along_sphere(grads: Tensor, units: Tensor) -> None:
    """Take from each row of `grads` the part that would only stretch its unit vector."""
    grads.addcmul_(units, (grads * units).sum(-1, keepdim=True), value=-1)


def _chances(train: csr_matrix, sampling: str) -> NDArray[np.float64]:
    """How likely a sample is to hold each item."""
    degrees = np.diff(train.indptr)
    shares = np.ones(len(degrees))
    if sampling == "user":
        shares = (degrees < train.shape[1]) / np.maximum(degrees, 1)
    chances: NDArray[np.float64] = train.T @ shares
    return chances / float(chances.sum())
