"""The paper's loss, Bayesian personalised ranking, on (user, positive, negative) triples."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.operands import Batch, Masks, Population, in_rows_of
from nbkit.csr import Csr
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.train.config import Settings
from nbkit.recsys.train.trainer import Batches, Trainer


class BprTrainer(Trainer):
    def __init__(
        self, data: Dataset, settings: Settings, backend: Training, ranks: Ranks = ALONE
    ) -> None:
        seen = Csr(data.train, backend.device)
        self.population = Population(seen, by_interaction=settings.sampling == "interaction")
        super().__init__(data, settings, backend, ranks)

    def _sample(self, count: int) -> Tensor:
        return self.backend.sample(self.population, self.settings.seed, self.drawn, count)

    def _batches(self, samples: Tensor) -> Batches:
        size = self.settings.batch
        batches = Batch.split(
            samples,
            size,
            len(self._table),
            trusted=True,
            float_keys=self.backend.prefers_float_keys,
        )
        margin, squares = self._table.new_zeros(2, len(samples))

        def losses() -> Tensor:
            each = F.softplus(margin) + self.settings.decay / 2 * self.ranks.all_reduce(
                squares.clone()
            )
            return torch.cat([group.mean(1) for group in in_rows_of(each, size)])

        return zip(batches, margin.split(size), squares.split(size)), losses

    def _step(self, batch: Batch, margin: Tensor, squares: Tensor) -> None:
        count = batch.samples.shape[0]
        scale = (self.settings.layer + 1) ** -2  # both sides of a score are means, kept as sums
        output = self._forward(Masks(out=self._count_uses(batch.samples.view(-1))))
        self.backend.bpr_loss(output, self._table, batch, scale, margin, squares)
        self.ranks.all_reduce(margin)
        self.backend.bpr_gradient(output, batch, margin, scale / count, self._gradient)
        self._backward_and_step(count)
