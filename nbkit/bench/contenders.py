"""Three ways to take the paper's training step, from the same table and the same triples."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.ops.kernels import Kernels
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.fused import FusedTrainer
from nbkit.recsys.lightgcn import LightGCN, initial_table
from nbkit.recsys.settings import Settings


class Contender(NamedTuple):
    table: Callable[[], Tensor]
    run: Callable[[Tensor], object]  # takes a step for each batch of these triples


def fused(data: Dataset, settings: Settings, kernels: Kernels) -> Contender:
    """nbkit. Only this way needs its batches sorted, so the sort is timed with it."""
    trainer = FusedTrainer(data, settings, kernels)
    return Contender(trainer.table, trainer.run)


def tuned_torch(data: Dataset, settings: Settings, kernels: Kernels) -> Contender:
    """CSR products in both passes, no stack of layers, and torch's fused Adam."""
    graph = data.adjacency()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that CSR support is in beta
        offsets, columns, weights = map(torch.from_numpy, (graph.indptr, graph.indices, graph.data))
        adjacency = torch.sparse_csr_tensor(offsets, columns, weights, graph.shape)
        adjacency = adjacency.to(kernels.device)
    table = initial_table(data, settings).to(kernels.device).requires_grad_()

    class Symmetric(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return adjacency @ x

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Tensor:
            return adjacency @ gradients[0]

    def loss(triples: Tensor) -> Tensor:
        total = table
        for _ in range(settings.layer):
            total = table + Symmetric.apply(total)
        user, positive, negative = (total[triples] / (settings.layer + 1)).unbind(1)
        ranking: Tensor = F.softplus((user * (negative - positive)).sum(1)).mean()
        return ranking + settings.decay * table[triples].square().sum() / (2 * len(triples))

    try:
        optimiser = torch.optim.Adam([table], settings.lr, fused=True)
    except RuntimeError:  # torch before 2.4 fuses it on CUDA only
        optimiser = torch.optim.Adam([table], settings.lr, foreach=True)
    return Contender(table.detach, _descent(loss, optimiser, settings.batch))


def authors_coo(data: Dataset, settings: Settings, kernels: Kernels) -> Contender:
    """The authors' way: COO products under autograd, stacked layers, plain Adam."""
    model = LightGCN(data, recdim=settings.recdim, layer=settings.layer, seed=settings.seed)
    model.to(kernels.device)

    def loss(triples: Tensor) -> Tensor:
        user, *items = triples.unbind(1)
        positive, negative = (rows - len(data.users) for rows in items)
        return model.loss(user, positive, negative, settings.decay)

    optimiser = torch.optim.Adam(model.parameters(), settings.lr)
    return Contender(model.table.detach, _descent(loss, optimiser, settings.batch))


def _descent(
    loss: Callable[[Tensor], Tensor], optimiser: torch.optim.Optimizer, batch: int
) -> Callable[[Tensor], None]:
    def run(triples: Tensor) -> None:
        for part in triples.long().split(batch):
            optimiser.zero_grad()
            loss(part).backward()
            optimiser.step()

    return run


CONTENDERS = {"nbkit": fused, "tuned-torch": tuned_torch, "authors-coo": authors_coo}
