"""Reduce the messages on each node's edges: the families under `gspmm` and `segment_reduce`.

Sums and extremes are two libraries of one source, so that a model compiles only what it uses.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_void_p

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.abi import ROWS, structure
from nbkit.backends.cases import SHAPES, VALUES, Inputs
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.library import Library, rows_of
from nbkit.backends.reference import APPLY, gather, slices, widened
from nbkit.graph import Rows

OPS = ("copy", "add", "sub", "mul", "div", "dot")  # in the order of csrc/operators.h
REDUCERS = ("sum", "mean", "max", "min")  # likewise
NO_WINNER = 2**31 - 1  # above every edge id

AggregateArgs = structure(
    "AggregateArgs",
    ("rows", ROWS),
    ("index x w out winners", c_void_p),
    ("heads width op reduce", c_int64),
)


class Aggregation(Backend):
    """Features are [rows, heads, width]. They are added and compared in float32 or wider."""

    reducers: tuple[str, ...] = REDUCERS

    def aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None = None,
        with_winners: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """out[r, h, f] = reduce over row r's edges e of op(x[e's row at `at`, h, f], w[e, h]).

        An empty row gives 0 for sum and mean, -inf for max and inf for min, which pass over NaN.
        The winners are, for max and min, the int32 id of the first edge that gave each result,
        or -1.
        """
        extreme = reduce in ("max", "min")
        if op not in OPS[:-1] or reduce not in self.reducers or (w is None) != (op == "copy"):
            raise ValueError(f"cannot aggregate with {op} and {reduce}")
        self._expect_here("the graph", rows.device)
        x = self._features("x", x, rows.counts[at], None, None)
        if w is not None:
            w = self._features("w", w, rows.counts["e"], x.shape[1])
        out = x.new_empty(rows.count, *x.shape[1:])
        winners = torch.empty_like(out, dtype=torch.int32) if with_winners and extreme else None
        if out.numel() and rows.counts["e"]:
            if library := self.library_for("aggregate"):
                _launch_aggregate(library, rows, op, reduce, x, at, w, out, winners)
            else:
                self._aggregate(rows, op, reduce, x, at, w, out, winners)
        else:
            out.fill_({"max": -torch.inf, "min": torch.inf}.get(reduce, 0))
            if winners is not None:
                winners.fill_(-1)
        return out, winners

    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None:
        if reduce in ("sum", "mean"):
            total = torch.zeros_like(out, dtype=widened(out.dtype))
            for owners, _, values in _messages(rows, op, x, at, w):
                total.index_add_(0, owners, values)
            if reduce == "mean":
                total /= rows.degrees.clamp(min=1)[:, None, None]
            out.copy_(total)
            return

        sign = 1 if reduce == "max" else -1
        best = torch.full_like(out, -torch.inf, dtype=widened(out.dtype))
        for owners, _, values in _messages(rows, op, x, at, w):
            values = (sign * values).masked_fill_(values.isnan(), -torch.inf)
            best.scatter_reduce_(0, owners[:, None, None].expand_as(values), values, "amax")
        out.copy_(sign * best)
        if winners is not None:
            winners.fill_(NO_WINNER)
            for owners, edges, values in _messages(rows, op, x, at, w):
                lost = sign * values != best.index_select(0, owners)
                ids = edges[:, None, None].expand_as(values).masked_fill(lost, NO_WINNER)
                winners.scatter_reduce_(0, owners[:, None, None].expand_as(values), ids, "amin")
            winners.masked_fill_(best == -torch.inf, -1)


class Sum(Aggregation):
    family = "sum"
    reducers: tuple[str, ...] = ("sum", "mean")

    @staticmethod
    def suite() -> Suite:
        return Suite(Sum, [sum_cases], SHAPES)


class Extreme(Aggregation):
    family = "extreme"
    reducers: tuple[str, ...] = ("max", "min")

    @staticmethod
    def suite() -> Suite:
        return Suite(Extreme, [extreme_cases], SHAPES)


def _messages(
    rows: Rows, op: str, x: Tensor, at: str, w: Tensor | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each slice of the slots: their rows as int64, their edge ids, and op(x, w)."""
    for part in slices(rows.counts["e"], x):
        values = gather(x, rows.index(at), part)
        if w is not None:
            values = APPLY[op](values, gather(w, rows.index("e"), part)[:, :, None])
        yield rows.index(rows.end)[part].long(), rows.index("e")[part], values


def _launch_aggregate(
    library: Library,
    rows: Rows,
    op: str,
    reduce: str,
    x: Tensor,
    at: str,
    w: Tensor | None,
    out: Tensor,
    winners: Tensor | None,
) -> None:
    p = library.address
    args = AggregateArgs(
        rows=rows_of(library, rows),
        index=p(rows.index(at)),
        x=p(x),
        w=p(w),
        out=p(out),
        winners=p(winners),
        heads=x.shape[1],
        width=x.shape[2],
        op=OPS.index(op),
        reduce=REDUCERS.index(reduce),
    )
    library.call("nb_aggregate", args)


def sum_cases(backend: Sum, inputs: Inputs, heads: int, width: int) -> Answers:
    return _reductions(backend, inputs, heads, width, ("sum", "mean"), OPS[:-1], VALUES)


def extreme_cases(backend: Extreme, inputs: Inputs, heads: int, width: int) -> Answers:
    yield from _reductions(backend, inputs, heads, width, ("max", "min"), OPS[:-1], VALUES)
    special = (*VALUES, 0, np.nan, np.inf, -np.inf)
    yield from _reductions(backend, inputs, heads, width, ("max", "min"), ("mul", "copy"), special)


def _reductions(
    backend: Aggregation,
    inputs: Inputs,
    heads: int,
    width: int,
    reducers: tuple[str, str],
    ops: Sequence[str],
    values: Sequence[float],
) -> Answers:
    x = inputs.features("u", heads, width, values=values)
    for turn, op in enumerate(ops):
        reduce = reducers[(turn + width) % 2]
        w = None if op == "copy" else inputs.features("e", heads, values=values)
        name = f"copy_u_{reduce}" if w is None else f"u_{op}_e_{reduce}"
        out, winners = backend.aggregate(inputs.graph.rows("v"), op, reduce, x, "u", w, True)
        yield name, out
        if winners is not None:
            yield f"the winners of {name}", winners
