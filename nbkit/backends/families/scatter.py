"""Reduce rows by an index or by offsets that are used once, so that sorting them would not pay.

A vendor's plug-in may compute `scatter_reduce` and `segment_reduce` on the host, so on its devices
the references do without them.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_int64, c_void_p

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import VALUES, Inputs
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.plugins import TORCHS_OWN
from nbkit.backends.reference import owners_of
from nbkit.errors import bad_argument
from nbkit.graph import Graph

ExtremesArgs = structure(
    "ExtremesArgs", ("values index best winners", c_void_p), ("rows width is_min", c_int64)
)
SegmentSumsArgs = structure(
    "SegmentSumsArgs", ("values offsets sums", c_void_p), ("segments width", c_int64)
)


class Scatter(Backend):
    family = "scatter"
    dtypes = (torch.float32,)

    def extremes(
        self, values: Tensor, index: Tensor, start: Tensor, reduce: str
    ) -> tuple[Tensor, Tensor]:
        """The max or min of start[g] and the rows whose index is g, and the row that gave it.

        The first of equal rows wins, and NaN never does. Where no row beats `start`, the winner
        is the number of rows.
        """
        values = self._features("values", values, None, None)
        rows, width = values.shape
        self._expect("index", index, (rows,), torch.int64)
        self._expect_kind("start", start, (None, width), self.dtype)
        best = start.clone(memory_format=torch.contiguous_format)
        winners = torch.full_like(best, rows, dtype=torch.int64)
        if not values.numel():
            return best, winners
        expect_groups(index, best.shape[0])
        if library := self.library_for("extremes"):
            arrays = map(library.address, (values, index, best, winners))
            library.call("nb_extremes", ExtremesArgs(*arrays, rows, width, reduce == "min"))
            return best, winners

        if values.is_floating_point():
            values = values.masked_fill(
                values.isnan(), torch.inf if reduce == "min" else -torch.inf
            )
        places = torch.arange(rows, device=self.device)[:, None]
        graph = None if reduces_by_index(self.device) else graph_of_groups(index, best.shape[0])

        def reduced(terms: Tensor, into: Tensor, how: str) -> Tensor:
            if graph is None:
                return into.scatter_reduce_(0, index[:, None].expand_as(terms), terms, f"a{how}")
            return scanned(graph, terms, into, torch.maximum if how == "max" else torch.minimum)

        best = reduced(values, best, reduce)
        candidates = torch.where(values == best.index_select(0, index), places, rows)
        winners = reduced(candidates, winners, "min")
        return best, winners.masked_fill_(best == start, rows)

    def segment_sums(self, values: Tensor, offsets: Tensor) -> Tensor:
        """Row s of the result is the sum of values[offsets[s] : offsets[s + 1]]."""
        values = self._features("values", values, None, None)
        self._expect("offsets", offsets, (None,), torch.int64)
        expect_offsets(offsets, values.shape[0])
        shape = offsets.shape[0] - 1, values.shape[1]
        if not (values.numel() and shape[0]):
            return values.new_zeros(shape)
        if library := self.library_for("segment_sums"):
            sums = values.new_zeros(shape)
            arrays = map(library.address, (values, offsets, sums))
            library.call("nb_segment_sums", SegmentSumsArgs(*arrays, *shape))
            return sums
        if reduces_by_index(self.device):
            return torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)
        with_margins = values.new_zeros(shape[0] + 2, shape[1])  # for the rows in no segment
        return with_margins.index_add_(0, owners_of(offsets, len(values)), values)[1:-1].clone()

    @staticmethod
    def suite() -> Suite:
        return Suite(Scatter, [_cases], [(1, 7), (1, 1), (1, 37), (1, 64)])


def reduces_by_index(device: torch.device) -> bool:
    return device.type in TORCHS_OWN


def graph_of_groups(index: Tensor, count: int) -> Graph:
    """Each row is an edge into the node of its group."""
    groups = index.cpu()
    expect_groups(groups, count)
    return Graph.trusted(torch.zeros_like(groups), groups, 1, count, index.device)


def scanned(
    graph: Graph, values: Tensor, start: Tensor, join: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Join `start` with each group's rows. Each round doubles the run that a row has joined."""
    if not values.numel():
        return start + values.sum(0, dtype=start.dtype)  # so that it has a gradient
    rows = graph.rows("v")
    runs, groups = values.index_select(0, rows.index("e")), rows.index("v")[:, None]
    for power in range((int(rows.degrees.max()) - 1).bit_length()):
        step = 2**power
        earlier, later = runs[:-step], runs[step:]
        joined = torch.where(groups[:-step] == groups[step:], join(earlier, later), later)
        runs = torch.cat([runs[:step], joined])
    totals = runs.index_select(0, (rows.offsets[1:] - 1).clamp(min=0))
    return torch.where(rows.degrees[:, None] > 0, join(start, totals), start)


def expect_groups(index: Tensor, count: int) -> None:
    """A GPU checks by itself, with no wait, and fails an assertion there."""
    if index.device.type == "cuda":
        torch._assert_async(((index >= 0) & (index < count)).all())
    elif index.numel() and not 0 <= int(index.min()) <= int(index.max()) < count:
        raise bad_argument(
            f"The index runs from {int(index.min()):,} to {int(index.max()):,}, "
            f"which is out of bounds for {count:,} groups.",
            "Number the groups from 0, and give a size above the largest.",
        )


def expect_offsets(offsets: Tensor, rows: int) -> None:
    """Along their last axis. A GPU checks as in `expect_groups`."""
    if offsets.shape[-1]:
        is_ordered = (torch.constant_pad_nd(offsets, (1, 0)).diff() >= 0) & (offsets <= rows)
        if offsets.device.type == "cuda":
            return torch._assert_async(is_ordered.all())
        if is_ordered.all():
            return None
    raise bad_argument(
        f"The offsets are empty, fall somewhere, or leave the range from 0 to {rows:,}.",
        "Give the row at which each segment begins, and then the end of the last.",
    )


def _cases(backend: Scatter, inputs: Inputs, heads: int, width: int) -> Answers:
    special = (*VALUES, np.nan, np.inf, -np.inf)
    values, index = inputs.features("e", width, values=special), inputs.graph.edges()[1]
    for reduce in ("max", "min"):
        best, winners = backend.extremes(values, index, inputs.features("v", width), reduce)
        yield f"scatter {reduce}", best
        yield f"the winners of scatter {reduce}", winners
    offsets = inputs.graph.rows("v").offsets[2:]
    yield "segment_sums", backend.segment_sums(inputs.features("e", width), offsets)
