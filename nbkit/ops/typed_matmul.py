"""The typed matrix product of relational layers, such as R-GCN and HGT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nbkit.backends import chooser
from nbkit.backends.families.typed_matmul import (
    Blocks,
    TypedMatmul,
    block_size,
    blocks_of,
    most_blocks,
)
from nbkit.errors import bad_argument
from nbkit.graph import outside_transforms, unwrapped
from nbkit.ops.arguments import autocast_dtype, described, features, same_dtype
from nbkit.ops.graph_cache import Snapshot, cached, snapshot
from nbkit.ops.registration import operator
from nbkit.ops.transforms import as_more_heads, is_tracing

_seen = WeakIdKeyDictionary()  # the types on accelerators whose range has been read once


def typed_matmul(x: Tensor, weights: Tensor, types: Tensor) -> Tensor:
    """Row i of the result is x[i] @ weights[types[i]].

    x is [rows, in_features] and weights is [types, in_features, out_features]. `types` is a vector
    of integers in any order, on the CPU or on the device of x.
    """
    x, weights = features("x", x), features("weights", weights)
    if (
        x.dim() != 2
        or weights.dim() != 3
        or x.shape[1] != weights.shape[1]
        or x.device != weights.device
    ):
        raise bad_argument(
            f"x is {described(x)} and weights is {described(weights)}.",
            "Give [rows, in_features] and [types, in_features, out_features], on one device.",
        )
    integers = isinstance(types, Tensor) and types.dtype in (torch.int32, torch.int64)
    if not integers or types.shape != x.shape[:1] or not (types.is_cpu or types.device == x.device):
        raise bad_argument(
            f"types is {described(types)}.",
            f"Give an int32 or int64 for each of the {len(x):,} rows, on the CPU or where x is.",
        )
    lower = autocast_dtype(x.device.type)
    if lower is not None and torch.float64 not in (x.dtype, weights.dtype):
        x, weights = x.to(lower), weights.to(lower)
    x, weights = same_dtype(x, weights, ("x", "weights"))
    count, inner, outer = map(int, weights.shape)
    blocks = _blocks(types, count, block_size(int(x.shape[0]), count, inner, outer), x.device)
    return _matmul(x.unsqueeze(1), weights.unsqueeze(1), *blocks).squeeze(1)


def _blocks(types: Tensor, count: int, size: int, device: torch.device) -> Sequence[Tensor]:
    """An accelerator sorts its types at each call, because comparing them would wait for it."""
    if is_tracing():
        return _sorted(types.to(device), count, size)
    types = unwrapped(types)
    if types.device.type == "cpu":
        return _blocks_from_host(snapshot(types), count, size, device)
    base = types if types._base is None else types._base
    if base not in _seen and not (types.is_cuda and torch.cuda.is_current_stream_capturing()):
        _expect_below(count, types)
        _seen[base] = True
    return _Sort.compute(types, count, size)


@cached
def _blocks_from_host(types: Snapshot, count: int, size: int, device: torch.device) -> Blocks:
    _expect_below(count, types.tensors[0])
    blocks = blocks_of(types.tensors[0], count, size, may_wait=True)
    return Blocks(*(each.to(device) for each in blocks))


def _expect_below(count: int, types: Tensor) -> None:
    with outside_transforms():
        if bool(((types < 0) | (types >= count)).any()):
            raise bad_argument(
                f"The types run from {int(types.min()):,} to {int(types.max()):,}.",
                f"There are {count:,} matrices, so number the types from 0 to {count - 1:,}.",
            )


class _Sort:
    @staticmethod
    def compute(types: Tensor, count: int, size: int) -> Blocks:
        with outside_transforms():
            return blocks_of(unwrapped(types), count, size, may_wait=False)

    @staticmethod
    def shapes(types: Tensor, count: int, size: int) -> tuple[Tensor, ...]:
        blocks = most_blocks(types.shape[0], count, size)
        lengths = blocks * size, blocks * size, blocks
        return tuple(types.new_empty(length, dtype=torch.int64) for length in lengths)


class _Bilinear:
    """The inputs are two operands, the three tensors of `Blocks`, and the number of types."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], out: Tensor) -> None:
        first, second, *ctx.rest = inputs
        ctx.save_for_backward(first, second)

    @staticmethod
    def vmap(run: Callable[..., Any], batch: int, axes: Sequence[int | None], *inputs: Any) -> Any:
        return as_more_heads(run, batch, axes[:2], *inputs)


class _Matmul(_Bilinear):
    @staticmethod
    def compute(x: Tensor, weights: Tensor, *blocks: Tensor) -> Tensor:
        backend = chooser.backend_for(x.device, TypedMatmul, x.dtype)
        return backend.typed_matmul(x, weights, Blocks(*blocks))

    @staticmethod
    def shapes(x: Tensor, weights: Tensor, *_: Tensor) -> Tensor:
        return x.new_empty(*x.shape[:2], weights.shape[3])

    @staticmethod
    def jvp(ctx: Any, x: Tensor, weights: Tensor, *rest: Tensor) -> Tensor:
        dx, dweights = rest[-5:-3]
        return _matmul(dx, weights, *ctx.rest) + _matmul(x, dweights, *ctx.rest)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), needed = ctx.saved_tensors, ctx.needs_input_grad
        dx = _matmul(g, weights.transpose(2, 3), *ctx.rest) if needed[0] else None
        dweights = _outer(x, g, *ctx.rest, weights.shape[0]) if needed[1] else None
        return dx, dweights, None, None, None


class _Outer(_Bilinear):
    @staticmethod
    def compute(
        x: Tensor, y: Tensor, rows: Tensor, slots: Tensor, types: Tensor, count: int
    ) -> Tensor:
        backend = chooser.backend_for(x.device, TypedMatmul, x.dtype)
        return backend.typed_outer(x, y, Blocks(rows, slots, types), count)

    @staticmethod
    def shapes(x: Tensor, y: Tensor, *rest: Any) -> Tensor:
        return x.new_empty(rest[-1], *x.shape[1:], y.shape[2])

    @staticmethod
    def jvp(ctx: Any, x: Tensor, y: Tensor, *rest: Tensor) -> Tensor:
        dx, dy = rest[-5:-3]
        return _outer(dx, y, *ctx.rest) + _outer(x, dy, *ctx.rest)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        (x, y), needed, blocks = ctx.saved_tensors, ctx.needs_input_grad, ctx.rest[:3]
        dx = _matmul(y, g.transpose(2, 3), *blocks) if needed[0] else None
        dy = _matmul(x, g, *blocks) if needed[1] else None
        return dx, dy, None, None, None, None


_BLOCKS = "Tensor rows, Tensor slots, Tensor block_types"
_sorted: Callable[..., Sequence[Tensor]] = operator(
    "typed_blocks(Tensor types, int count, int size) -> (Tensor, Tensor, Tensor)", _Sort
)
_matmul: Callable[..., Tensor] = operator(
    f"typed_matmul(Tensor x, Tensor weights, {_BLOCKS}) -> Tensor", _Matmul
)
_outer: Callable[..., Tensor] = operator(
    f"typed_outer(Tensor x, Tensor y, {_BLOCKS}, SymInt count) -> Tensor", _Outer
)
