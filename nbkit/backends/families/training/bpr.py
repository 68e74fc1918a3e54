"""The BPR loss and its gradient."""

from __future__ import annotations

from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import ITEMS, USERS, Inputs
from nbkit.backends.families.training.slots import Slots
from nbkit.backends.family import Answers
from nbkit.backends.library import Library
from nbkit.backends.operands import Batch

BprLossArgs = structure(
    "BprLossArgs",
    ("output table triples margin squares", c_void_p),
    ("count width", c_int64),
    ("scale", c_double),
)
BprGradientArgs = structure(
    "BprGradientArgs",
    ("output triples order margin gradient", c_void_p),
    ("count width", c_int64),
    ("scale", c_double),
)


class Bpr(Slots):
    def bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        """Set the two terms of each triple's loss, softplus(margin) + decay / 2 * squares.

        margin = scale * <user, negative - positive>, with the rows of `output`
        squares = the sum of squares of the triple's three rows of `table`
        """
        width = self._expect_batch(output, batch, 3)
        self._expect("table", table, (batch.nodes, width))
        self._expect("margin", margin, (batch.samples.shape[0],))
        self._expect("squares", squares, margin.shape)
        if library := self.library_for("bpr_loss"):
            _launch_bpr_loss(library, output, table, batch, scale, margin, squares)
        else:
            self._bpr_loss(output, table, batch, scale, margin, squares)

    def bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        """Set the batch's rows of `out` to the gradient of the loss by `output`.

        That is scale * sum(sigmoid(margin) * d<user, negative - positive>). Other rows stay.
        """
        width = self._expect_batch(output, batch, 3)
        self._expect("margin", margin, (batch.samples.shape[0],))
        self._expect("out", out, (batch.nodes, width))
        self._expect_apart("out", out, "output", output)
        if library := self.library_for("bpr_gradient"):
            _launch_bpr_gradient(library, output, batch, margin, scale, out)
        else:
            self._bpr_gradient(output, batch, margin, scale, out)

    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        user, positive, negative = output[batch.samples].unbind(1)
        margin[:] = scale * (user * (negative - positive)).sum(1)
        squares[:] = table[batch.samples].square().sum((1, 2))

    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        user, positive, negative = output[batch.samples].unbind(1)
        gradients = torch.stack([negative - positive, -user, user], 1)
        gradients = (gradients * (scale * margin.sigmoid())[:, None, None]).flatten(0, 1)
        self._sum_slots(gradients, batch, out)


def _launch_bpr_loss(
    library: Library,
    output: Tensor,
    table: Tensor,
    batch: Batch,
    scale: float,
    margin: Tensor,
    squares: Tensor,
) -> None:
    p = library.address
    args = BprLossArgs(
        output=p(output),
        table=p(table),
        triples=p(batch.samples),
        margin=p(margin),
        squares=p(squares),
        count=margin.shape[0],
        width=table.shape[1],
        scale=scale,
    )
    library.call("nb_bpr_loss", args)


def _launch_bpr_gradient(
    library: Library, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
) -> None:
    p = library.address
    args = BprGradientArgs(
        output=p(output),
        triples=p(batch.samples),
        order=p(batch.order),
        margin=p(margin),
        gradient=p(out),
        count=margin.shape[0],
        width=out.shape[1],
        scale=scale,
    )
    library.call("nb_bpr_gradient", args)


def bpr_cases(backend: Bpr, inputs: Inputs, heads: int, width: int) -> Answers:
    triples = inputs.integers(
        inputs.rng.integers((0, USERS, USERS), (USERS, 60, USERS + ITEMS), (32, 3))
    )
    (batch,) = Batch.split(triples, 32, USERS + ITEMS, float_keys=backend.prefers_float_keys)
    table = inputs.floats(inputs.rng.normal(size=(USERS + ITEMS, width)))
    terms, gradient = table.new_zeros(2, 32), torch.ones_like(table)
    backend.bpr_loss(table, table, batch, 0.25, *terms)
    yield "bpr_loss", terms
    backend.bpr_gradient(table, batch, terms[0], 0.25, gradient)
    yield "bpr_gradient", gradient
