"""The training primitives on a compiled library."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.backends.contract import Backend, Masks
from nbkit.backends.library import Library
from nbkit.backends.operands import Adam, Batch, Population
from nbkit.csr import Csr

_NO_ADAM = (0, 0, 0, 0.0, 0.0, 0.0)


class Native(Backend):
    def __init__(self, library: Library) -> None:
        super().__init__(library.device)
        self.library, self.name = library, library.name
        self._call, self._pointers = library.call, library.pointers

    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None:
        step: tuple[float, ...] = _NO_ADAM
        if adam:
            state = self._pointers(adam.mean, adam.variance, adam.uses)
            step = (*state, adam.decay, adam.step_size, adam.variance_scale)
        csr = self._csr(graph, self.library.scheduled)
        self._call(
            "nb_spmm", *csr, *self._pointers(x, z, out), x.shape[1], *self._pointers(*masks), *step
        )

    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        arrays = self._pointers(output, table, batch.triples, margin, squares)
        self._call("nb_bpr_loss", *arrays, margin.shape[0], table.shape[1], scale)

    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        arrays = self._pointers(output, batch.triples, batch.order, margin, out)
        self._call("nb_bpr_gradient", *arrays, margin.shape[0], out.shape[1], scale)

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        seen, users = population.seen, population.users
        triples = torch.empty((count, 3), dtype=torch.int32, device=self.device)
        arrays = *self._csr(seen), *self._pointers(users, triples)
        self._call("nb_sample", *arrays, len(users), seen.cols, seed, first, count)
        return triples

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        best = torch.empty((len(users), k), dtype=torch.int32, device=self.device)
        arrays = *self._csr(seen), *self._pointers(scores, users, best)
        self._call("nb_top_k", *arrays, len(users), seen.cols, scores.stride(0), k)
        return best

    def _csr(self, graph: Csr, scheduled: bool = False) -> tuple[int, ...]:
        schedule, heavy_rows = graph.schedule if scheduled else (None, 0)
        arrays = self._pointers(graph.offsets, graph.columns, graph.weights, schedule)
        return *arrays, graph.rows, heavy_rows
