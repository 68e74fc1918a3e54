"""Add up the gradients of a batch's slots, row by row."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.family import Backend
from nbkit.backends.library import Library
from nbkit.backends.operands import Batch
from nbkit.backends.reference import MOST_BAGS, embedding_bag

SumSlotsArgs = structure(
    "SumSlotsArgs", ("values rows order out", c_void_p), ("count width", c_int64)
)


class Slots(Backend):
    prefers_float_keys = False  # whether the device sorts floats much faster than integers

    def sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        """Set each of the batch's rows of `out` to the sum of its slots' values, in their order."""
        width = self._expect_batch(out, batch, batch.samples.shape[1])
        self._expect("values", values, (batch.samples.numel(), width))
        self._expect_apart("out", out, "values", values)
        if library := self.library_for("sum_slots"):
            _launch_sum_slots(library, values, batch, out)
        else:
            self._sum_slots(values, batch, out)

    def _sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        """index_add_ adds in no fixed order on an accelerator, and counting the rows would wait
        for it. So each sorted slot gets a bag: a row's last holds all its slots, the others none.
        """
        rows = batch.samples.view(-1).index_select(0, batch.order)
        targets = rows.long()
        out.index_put_((targets,), out.new_zeros(()))
        for order, part, into in zip(
            *(each.split(MOST_BAGS) for each in (batch.order, rows, targets))
        ):
            starts = torch.searchsorted(part, part, out_int32=True)
            lasts = torch.searchsorted(part, part, out_int32=True, right=True) - 1
            sums = embedding_bag(values, order, starts, "sum").index_select(0, lasts)
            out.index_put_((into,), sums.add_(out.index_select(0, part)))  # repeats are equal

    def _expect_batch(self, output: Tensor, batch: Batch, columns: int) -> int:
        self._expect("the batch", batch.samples, (None, columns), torch.int32)
        return self._expect_matrix("output", output, batch.nodes)


def _launch_sum_slots(library: Library, values: Tensor, batch: Batch, out: Tensor) -> None:
    p = library.address
    args = SumSlotsArgs(
        values=p(values),
        rows=p(batch.samples),
        order=p(batch.order),
        out=p(out),
        count=len(values),
        width=out.shape[1],
    )
    library.call("nb_sum_slots", args)
