"""Reductions by an index or by offsets that torch lacks, or that a plug-in computes on the host.

They take tensors of any real dtype. The CPU and GPUs reduce the rows as they come. Elsewhere, a max
or min of floats takes `aggregate` on a cached graph, because vendors' back ends speed that up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nbkit.backends import chooser
from nbkit.backends.families.scatter import (
    Scatter,
    expect_groups,
    expect_offsets,
    graph_of_groups,
    reduces_by_index,
    scanned,
)
from nbkit.backends.family import FLOATS
from nbkit.backends.reference import widened
from nbkit.errors import bad_argument
from nbkit.graph import Graph
from nbkit.ops.arguments import described, shaped
from nbkit.ops.graph_cache import Snapshot, cached, snapshot
from nbkit.ops.primitives import extreme
from nbkit.ops.registration import operator
from nbkit.ops.transforms import as_more_heads


def scatter_extreme(
    values: Tensor, index: Tensor, dim: int, start: Tensor, reduce: str
) -> tuple[Tensor, Tensor]:
    """The max or min of `start` and the values that `index` sends to it along `dim`, and the
    place along `dim` of each result. `index` has the shape of `values`, usually by `expand`.

    The first of equal values wins and takes the whole gradient, and NaN never wins. Where nothing
    beats `start`, which is a constant, the place is values.shape[dim].
    """
    rows = _Layout(values, index, dim, start)
    dtype = torch.float32 if values.dtype in FLOATS else values.dtype
    flat, to_beat = rows.flat(values).to(dtype), rows.flat(start.detach()).to(dtype)
    best, winners = _extremes(flat, rows.index, to_beat, reduce)
    if rows.batches > 1:
        length = values.shape[dim]
        winners = (winners % max(length, 1)).masked_fill_(winners == flat.shape[0], length)
    return rows.restored(best.to(values.dtype)), rows.restored(winners)


def scatter_product(values: Tensor, index: Tensor, dim: int, start: Tensor) -> Tensor:
    """`start` times the values that `index` sends to it, with arguments as above."""
    rows = _Layout(values, index, dim, start)
    if reduces_by_index(values.device):
        return start.scatter_reduce(dim, index.long(), values, "prod")
    graph = _graph(snapshot(rows.index), rows.batches * start.shape[dim])
    return rows.restored(scanned(graph, rows.flat(values), rows.flat(start), torch.mul))


def segment_sum(values: Tensor, offsets: Tensor) -> Tensor:
    """Along the last axis of `offsets`, the sums of the values from each offset to the next.

    With one vector of offsets, the CPU and GPUs give bitwise identical sums on every run.
    """
    _expect_integers("The offsets are", offsets, values.device)
    dim, count = offsets.dim() - 1, offsets.shape[-1] - 1
    wide = values.to(widened(values.dtype)) if values.is_floating_point() else values
    if offsets.numel() == count + 1 and wide.is_floating_point():
        first = wide.movedim(dim, 0) if dim else wide
        flat = shaped(first, first.shape[0], math.prod(first.shape[1:]))
        sums = _segment_sums(flat, offsets.reshape(-1).long().contiguous())
        sums = shaped(sums, count, *first.shape[1:])
        return (sums.movedim(0, dim).contiguous() if dim else sums).to(values.dtype)
    index = along(segment_index(offsets, values.shape[dim]), values.shape)
    sums = wide.new_zeros(resized(values.shape, dim, count + 1)).scatter_add(dim, index, wide)
    return sums.narrow(dim, 0, count).to(values.dtype, copy=True)


def segment_index(offsets: Tensor, length: int) -> Tensor:
    """The segment of each of `length` places along the last axis of `offsets`. A place that lies
    in no segment gets the number of segments."""
    _expect_integers("The offsets are", offsets, offsets.device)
    expect_offsets(offsets, length)
    offsets, count = offsets.long(), offsets.shape[-1] - 1
    marks = offsets.new_zeros(*offsets.shape[:-1], length + 1)
    passed = marks.scatter_add_(-1, offsets, torch.ones_like(offsets))[..., :length].cumsum(-1)
    return passed.masked_fill_(passed == 0, count + 1).sub_(1)


def along(index: Tensor, shape: Sequence[int]) -> Tensor:
    """`index` expanded to `shape`, whose leading axes it stands for."""
    return index.view(*index.shape, *[1] * (len(shape) - index.dim())).expand(shape)


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    sizes = list(shape)
    sizes[dim] = size
    return sizes


def _expect_integers(subject: str, index: Tensor, device: torch.device) -> None:
    if index.dtype not in (torch.int32, torch.int64) or index.device != device or not index.dim():
        raise bad_argument(f"{subject} {described(index)}.", f"Give int64 on {device}.")


class _Layout:
    """Brings a scatter along any axis to [rows, width], with one group for each row.

    The axes along which the index only repeats become the width. Any others are batches, which
    are laid end to end.
    """

    def __init__(self, values: Tensor, index: Tensor, dim: int, start: Tensor) -> None:
        _expect_integers("The index is", index, values.device)
        wanted = resized(values.shape, dim, start.shape[dim])
        if (list(start.shape), start.dtype, start.device) != (wanted, values.dtype, values.device):
            raise bad_argument(
                f"The output is {described(start)}.",
                f"Give {values.dtype} {wanted} on {values.device}.",
            )
        dim, count = dim % values.dim(), start.shape[dim]
        others = [axis for axis in range(values.dim()) if axis != dim]
        batched = [axis for axis in others if index.stride(axis) and index.shape[axis] > 1]
        repeated = [axis for axis in others if axis not in batched]
        self._order, self._dim = [*batched, dim, *repeated], dim
        self._is_in_order = self._order == sorted(self._order)
        self._shape = [wanted[axis] for axis in self._order]
        self._width = math.prod(wanted[axis] for axis in repeated)
        self.batches = math.prod(wanted[axis] for axis in batched)

        if not self._width:
            index = index.new_zeros(self.batches * values.shape[dim])
        else:
            for axis in repeated:
                index = index.narrow(axis, 0, 1)
            index = index if self._is_in_order else index.permute(self._order)
            if self.batches > 1:
                expect_groups(index, count)
                firsts = torch.arange(self.batches, device=index.device)[:, None] * count
                index = index.reshape(self.batches, values.shape[dim]) + firsts
        self.index = index.reshape(-1).long().contiguous()

    def flat(self, data: Tensor) -> Tensor:
        rows = self.batches * data.shape[self._dim]
        return shaped(data if self._is_in_order else data.permute(self._order), rows, self._width)

    def restored(self, flat: Tensor) -> Tensor:
        data = shaped(flat, *self._shape)
        if self._is_in_order:
            return data
        return data.permute([self._order.index(axis) for axis in range(data.dim())]).contiguous()


class _Extremes:
    @staticmethod
    def compute(values: Tensor, index: Tensor, start: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        if reduces_by_index(values.device) or not (values.is_floating_point() and values.numel()):
            backend = chooser.backend_for(values.device, Scatter, values.dtype)
            return backend.extremes(values, index, start, reduce)
        graph = _graph(snapshot(index), start.shape[0])
        found = extreme(graph, "v", "copy", reduce, values.detach()[:, None], "e")
        best, winners = found[0][:, 0], found[1][:, 0].long()
        wins = best > start if reduce == "max" else best < start
        return torch.where(wins, best, start), winners.masked_fill(~wins, values.shape[0])

    @staticmethod
    def shapes(values: Tensor, index: Tensor, start: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        return start.new_empty(start.shape), start.new_empty(start.shape, dtype=torch.int64)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, Tensor]) -> None:
        ctx.rows = inputs[0].shape[0]
        ctx.save_for_backward(outputs[1])

    @staticmethod
    def jvp(ctx: Any, *tensors: Tensor) -> tuple[Tensor, None]:
        winners, tangent = tensors[4:6]
        return _with_zero_row(tangent).gather(0, winners), None

    @staticmethod
    def backward(ctx: Any, g: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        zeros = g.new_zeros(()).expand(ctx.rows + 1, g.shape[1])
        return zeros.scatter(0, ctx.saved_tensors[0], g)[:-1], None, None, None

    @staticmethod
    def vmap(run: Callable[..., Any], batch: int, axes: Sequence[int | None], *inputs: Any) -> Any:
        values, index, start, reduce = inputs
        _expect_unmapped(axes[1])
        return as_more_heads(lambda a, b: run(a, index, b, reduce), batch, axes[::2], values, start)


class _SegmentSums:
    @staticmethod
    def compute(values: Tensor, offsets: Tensor) -> Tensor:
        backend = chooser.backend_for(values.device, Scatter, values.dtype)
        return backend.segment_sums(values, offsets)

    @staticmethod
    def shapes(values: Tensor, offsets: Tensor) -> Tensor:
        return values.new_empty(offsets.shape[0] - 1, values.shape[1])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], out: Tensor) -> None:
        ctx.rows = inputs[0].shape[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def jvp(ctx: Any, _: Tensor, offsets: Tensor, out: Tensor, *tangents: Tensor) -> Tensor:
        return _segment_sums(tangents[0], offsets)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, None]:
        index = segment_index(ctx.saved_tensors[0], ctx.rows)
        return _with_zero_row(g).index_select(0, index), None

    @staticmethod
    def vmap(run: Callable[..., Any], batch: int, axes: Sequence[int | None], *inputs: Any) -> Any:
        _expect_unmapped(axes[1])
        return as_more_heads(run, batch, axes[:1], *inputs)


def _expect_unmapped(axis: int | None) -> None:
    if axis is not None:
        raise bad_argument("vmap cannot map over an index or offsets.", "Map over the values only.")


def _with_zero_row(rows: Tensor) -> Tensor:
    return torch.constant_pad_nd(rows, (0, 0, 0, 1))


@cached
def _graph(index: Snapshot, count: int) -> Graph:
    return graph_of_groups(index.tensors[0], count)


_extremes: Callable[..., tuple[Tensor, Tensor]] = operator(
    "scatter_extremes(Tensor values, Tensor index, Tensor start, str reduce) -> (Tensor, Tensor)",
    _Extremes,
)
_segment_sums: Callable[..., Tensor] = operator(
    "segment_sums(Tensor values, Tensor offsets) -> Tensor", _SegmentSums
)
