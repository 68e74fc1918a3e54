"""The fast training step: the same numbers as LightGCN under autograd and Adam.

With A the adjacency, the sum of K layers is `h = x; K times: h = A h + x`, so no layer is kept.
A is symmetric, so the backward pass is the same recurrence on the gradient. The loss reads only
the batch's rows, so the last forward layer computes only those, and the first backward layer
reads only those. The last backward layer hands its sums straight to Adam.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.locality import arranged
from nbkit.backends.operands import NO_MASKS, Adam, Masks
from nbkit.backends.pages import zero_matrices
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.process_group import ALONE, Ranks
from nbkit.recsys.train import initialization
from nbkit.recsys.train.config import Settings

TABLES = 6  # of [nodes, recdim] floats, which is nearly all of the memory
SAMPLED_AT_ONCE = 2**20  # bounds the memory of an epoch on a large graph

# The arguments of each step, and a function for the steps' losses once they have been taken.
Batches = tuple[Iterable[tuple[Any, ...]], Callable[[], Tensor]]
State = Mapping[str, NDArray[Any]]  # a checkpoint's arrays


class Trainer(ABC):
    """Propagation, Adam and the place in the run. A subclass brings the samples and the loss.

    The tables hold this rank's columns, with the nodes in an order that changes the speed but
    not the result.
    """

    _unread: tuple[Callable[[], Tensor], int] | None  # the batches' losses, and how many are done

    def __init__(
        self, data: Dataset, settings: Settings, backend: Training, ranks: Ranks = ALONE
    ) -> None:
        self.settings, self.backend, self.ranks, device = settings, backend, ranks, backend.device
        self._columns = ranks.shard(settings.recdim)
        width = self._columns.stop - self._columns.start
        # With no layers this is matrix factorisation: one pass over a graph with no edges.
        adjacency = data.adjacency() if settings.layer else sp.csr_matrix((data.nodes, data.nodes))
        self._graph, order = arranged(adjacency, len(data.users), width, device)
        self.pairs = int(data.train.nnz)
        self.steps = self.drawn = 0
        self._row_of = torch.from_numpy(np.argsort(order)).to(device, torch.int32)
        self._passes = max(settings.layer, 1)
        self._table, self._mean, self._variance, self._gradient, *self._buffers = zero_matrices(
            4 + min(self._passes, 2), data.nodes, width, device
        )
        self._blocks = initialization.row_blocks(data.nodes, settings.recdim)
        self._uses = torch.zeros(data.nodes, dtype=torch.int32, device=device)
        self._one = torch.ones(1, dtype=torch.int32, device=device)
        self._keep_losses(self._table.new_empty(0))
        for nodes, block in initialization.random_blocks(data.nodes, settings):
            self._put(self._table, nodes, block)
        if settings.init == "smoothed" and settings.layer:
            self._smooth()

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.pairs // self.settings.batch)

    def table(self) -> Tensor:
        """A copy of the layer-0 embeddings of the users and then the items.

        With several ranks it is in the first one's host memory, since no GPU need have room.
        """
        with self.ranks.collective("table"):
            return self._gather(self._table)

    def embeddings(self) -> Tensor:
        """The same after propagation."""
        with self.ranks.collective("embeddings"):
            sums = self._gather(self._forward(NO_MASKS))
        return sums.div_(self.settings.layer + 1)

    def epoch(self, after_step: Callable[[], object] = lambda: None) -> float:
        """Finish the epoch, of as many samples as there are pairs. Return its batches' mean loss.

        Reading that loss is the only time that the host waits for the device. `after_step` may
        call `state`, and may raise: the next call then goes on from there.
        """
        size = self.settings.batch
        at_once = max(SAMPLED_AT_ONCE // size, 1) * size
        pause = partial(self.ranks.between_steps, after_step)
        with self.ranks.collective("epoch"):
            for done in range(len(self._epoch_losses()) * size, self.pairs, at_once):
                self.run(self._sample(min(at_once, self.pairs - done)), pause)
            losses = self._epoch_losses()
            self._keep_losses(losses[:0])
            return float(losses.cpu().double().mean())

    def run(self, samples: Tensor, after_step: Callable[[], object] = lambda: None) -> Tensor:
        """Take a step for each batch of `samples`, and return the batches' losses."""
        self._keep_losses(self._epoch_losses())
        before, drawn = len(self._losses), self.drawn
        batches, losses = self._batches(self._row_of[samples])
        for taken, arguments in enumerate(batches, 1):
            self._step(*arguments)
            self.drawn = drawn + min(taken * self.settings.batch, len(samples))
            self._unread = losses, taken
            after_step()
        self._keep_losses(self._epoch_losses())
        return self._losses[before:]

    def state(self) -> State:
        """A copy of all that the run depends on, the same for any device, order or ranks.

        Only on the first rank do the three large arrays have rows.
        """
        learnt = self._learnt().items()
        with self.ranks.collective("state"):
            return {
                **{name: self._gather(part, to_host=True).numpy() for name, part in learnt},
                "steps": np.array([self.steps], np.int64),
                "drawn": np.array([self.drawn], np.int64),
                "losses": self._epoch_losses().cpu().numpy().copy(),
            }

    def restore(self, state: State) -> None:
        """Go on from a `state`, of which only the first rank needs the three large arrays.

        One that does not fit raises ValueError, and changes nothing.
        """
        first = self.ranks.rank == 0
        if first:
            self._check(state)
        place = {name: state[name] for name in ("steps", "drawn", "losses")}
        with self.ranks.collective("restore", **place):
            for (name, table), nodes in product(self._learnt().items(), self._blocks):
                shape = nodes.stop - nodes.start, self.settings.recdim
                block = table.new_empty(shape, device="cpu")
                if first:
                    block.numpy()[:] = state[name][nodes]
                self._put(table, nodes, self.ranks.broadcast(block))
        self.steps, self.drawn = int(state["steps"][0]), int(state["drawn"][0])
        self._keep_losses(torch.tensor(state["losses"]).to(self._table))

    @abstractmethod
    def _sample(self, count: int) -> Tensor:
        """The `count` samples after the first `self.drawn`: a row of nodes each."""

    @abstractmethod
    def _batches(self, samples: Tensor) -> Batches:
        """Cut `samples`, which now name rows of the tables, into steps."""

    _step: Callable[..., None]

    def _smooth(self) -> None:
        table, spare = self._table, self._buffers[0]
        for left in reversed(range(initialization.ROUNDS)):
            for _ in range(initialization.PRODUCTS_A_ROUND // 2):
                self.backend.spmm(self._graph, table, spare, table)
                self.backend.spmm(self._graph, spare, table, spare)
            mixing, _ = initialization.whitening(block for _, block in self._whole_rows(table))
            for nodes, block in self._whole_rows(table):
                block = initialization.product(block, mixing.to(table.device))
                if not left:
                    block = initialization.scale_rows(block, self.settings)
                self._put(table, nodes, block)

    def _forward(self, last_layer: Masks) -> Tensor:
        total = self._table
        for layer in range(self._passes):
            masks = last_layer if layer == self._passes - 1 else NO_MASKS
            self.backend.spmm(self._graph, total, self._buffers[layer % 2], self._table, masks)
            total = self._buffers[layer % 2]
        return total

    def _count_uses(self, rows: Tensor) -> Tensor:
        return self._uses.zero_().index_add_(0, rows, self._one.expand(len(rows)))

    def _backward_and_step(self, count: int) -> None:
        """Carry the gradient of a batch of `count` samples back through the layers, into Adam."""
        settings, gradient, uses = self.settings, self._gradient, self._uses
        # Outside the batch's rows `gradient` holds stale values, which the masks hide.
        total, masks = gradient, Masks(x=uses, z=uses)
        for layer in range(self._passes - 1):
            self.backend.spmm(self._graph, total, self._buffers[layer % 2], gradient, masks)
            total, masks = self._buffers[layer % 2], Masks(z=uses)
        self.steps += 1
        adam = Adam(
            self._mean, self._variance, uses, settings.decay / count, settings.lr, self.steps
        )
        self.backend.spmm(self._graph, total, self._table, gradient, masks, adam)

    def _check(self, state: State) -> None:
        shapes = dict.fromkeys(self._learnt(), (len(self._table), self.settings.recdim))
        for name, shape in {**shapes, "steps": (1,), "drawn": (1,)}.items():
            if name not in state or state[name].shape != shape:
                raise ValueError(f"the state's {name} must have the shape {list(shape)}")
        steps, drawn, losses = int(state["steps"][0]), int(state["drawn"][0]), state.get("losses")
        if losses is None or losses.ndim != 1 or len(losses) > self.steps_per_epoch:
            raise ValueError(f"the state's losses must be at most {self.steps_per_epoch} numbers")
        done = min(len(losses) * self.settings.batch, self.pairs)
        if not (0 <= steps <= drawn < 2**60 and done <= drawn and (drawn - done) % self.pairs == 0):
            raise ValueError("the state's place in the run does not fit this batch size and data")

    def _keep_losses(self, losses: Tensor) -> None:
        self._losses, self._unread = losses, None

    def _epoch_losses(self) -> Tensor:
        """One for each step that this epoch has taken."""
        if self._unread is None:
            return self._losses
        losses, taken = self._unread
        return torch.cat([self._losses, losses()[:taken]])

    def _learnt(self) -> dict[str, Tensor]:
        return {"table": self._table, "mean": self._mean, "variance": self._variance}

    def _put(self, table: Tensor, nodes: slice, block: Tensor) -> None:
        table[self._row_of[nodes]] = block[:, self._columns].to(table.device)

    def _whole_rows(self, table: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of nodes in the data's order, with every rank's columns."""
        for nodes in self._blocks:
            shard = table.index_select(0, self._row_of[nodes])
            yield nodes, self.ranks.gather_columns(shard, self.settings.recdim)

    def _gather(self, table: Tensor, to_host: bool = False) -> Tensor:
        """All the columns, in the data's order of nodes. Other ranks than the first get no rows."""
        first, width = self.ranks.rank == 0, self.settings.recdim
        device = "cpu" if to_host or self.ranks.size > 1 else table.device
        whole = table.new_empty(len(table) if first else 0, width, device=device)
        for nodes, block in self._whole_rows(table):
            if first:
                whole[nodes] = block
        return whole
