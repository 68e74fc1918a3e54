"""Each row times the matrix of its type, in a number of launches that does not depend on the types.

The rows are sorted by type into blocks of one size, and each type's last block is padded. One
batched product then multiplies every block by its matrix. torch's own does that on every device,
so this family has no kernel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from nbkit.backends.cases import VALUES, Inputs
from nbkit.backends.family import Answers, Backend, Suite
from nbkit.backends.reference import widened


class Blocks(NamedTuple):
    """The blocks' rows, laid end to end, are called slots."""

    rows: Tensor  # for each slot, its row; any row for padding
    slots: Tensor  # for each row its slot, and after those the slots of the padding
    types: Tensor  # for each block


def block_size(rows: int, count: int, inner: int, outer: int) -> int:
    """The power of two that balances the work on padding against a matrix's copy for each block."""
    a_padding_row, a_copy = 2 * (inner + outer) + inner * outer / 16, 2 * inner * outer
    best = math.sqrt(2 * rows / max(count, 1) * a_copy / max(a_padding_row, 1))
    return 1 << round(math.log2(max(min(best, rows / max(count, 1)), 1)))


def most_blocks(rows: int, count: int, size: int) -> int:
    return (rows + min(rows, count) * (size - 1)) // size


def blocks_of(types: Tensor, count: int, size: int, may_wait: bool) -> Blocks:
    """Without `may_wait` nothing is read from the device, so there are as many blocks as any types
    could need. torch's index check catches a type that is not below `count`."""
    rows, types = len(types), types.long()
    padding = -_histogram(types, count) & (size - 1)
    spare = int(padding.sum()) if may_wait else most_blocks(rows, count, size) * size - rows
    padding_types = _histogram(padding.cumsum(0)[:-1], spare + 1).cumsum(0)[:spare]
    keys = torch.cat([types, padding_types])
    sorts_integers_well = types.device.type in ("cpu", "cuda") or count > 2**24
    ascending, order = (keys.int() if sorts_integers_well else keys.float()).sort(stable=True)
    slots = torch.empty_like(order).index_copy_(
        0, order, torch.arange(len(order), device=order.device)
    )
    return Blocks(order.clamp(max=rows - 1), slots, ascending[::size].long())


def _histogram(values: Tensor, bins: int) -> Tensor:
    return values.new_zeros(bins).index_add_(0, values, torch.ones_like(values))


class TypedMatmul(Backend):
    family = "typed_matmul"

    def typed_matmul(self, x: Tensor, weights: Tensor, blocks: Blocks) -> Tensor:
        """[rows, heads, inner] times [types, heads, inner, outer] gives [rows, heads, outer]."""
        x = self._features("x", x, None, None, None)
        weights = self._features("weights", weights, None, *x.shape[1:], None)
        self.library_for("typed_matmul")
        if not len(x):
            return x.new_zeros(0, x.shape[1], weights.shape[3])
        products = _by_block(_padded(x, blocks), blocks) @ weights.index_select(0, blocks.types)
        return products.transpose(1, 2).flatten(0, 1).index_select(0, blocks.slots[: len(x)])

    def typed_outer(self, x: Tensor, y: Tensor, blocks: Blocks, count: int) -> Tensor:
        """For each type and head, the sum over its rows of the outer product of x and y."""
        x = self._features("x", x, None, None, None)
        y = self._features("y", y, *x.shape[:2], None)
        self.library_for("typed_outer")
        total = x.new_zeros(count, *x.shape[1:], y.shape[2], dtype=widened(x.dtype))
        if len(x):
            left, right = (_by_block(_zero_padded(each, blocks), blocks) for each in (x, y))
            total.index_add_(0, blocks.types, (left.transpose(2, 3) @ right).to(total.dtype))
        return total.to(x.dtype)

    @staticmethod
    def suite() -> Suite:
        return Suite(TypedMatmul, [_cases], [(1, 7), (3, 16)])


def _padded(x: Tensor, blocks: Blocks) -> Tensor:
    return x.index_select(0, blocks.rows)


def _zero_padded(x: Tensor, blocks: Blocks) -> Tensor:
    padding = blocks.slots[len(x) :]
    return _padded(x, blocks).index_copy_(0, padding, x.new_zeros(len(padding), *x.shape[1:]))


def _by_block(padded: Tensor, blocks: Blocks) -> Tensor:
    """As [blocks, heads, block size, width]."""
    count = len(blocks.types)
    return padded.view(count, len(padded) // count, *padded.shape[1:]).transpose(1, 2)


def _cases(backend: TypedMatmul, inputs: Inputs, heads: int, width: int) -> Answers:
    types = inputs.integers(inputs.rng.choice([0, 0, 0, 1, 3], inputs.graph.num_src))
    blocks = blocks_of(types, 5, 4, may_wait=False)
    x, y = inputs.features("u", heads, width, values=VALUES[:-1]), inputs.features("u", heads, 3)
    weights = inputs.features("u", heads, width, 3, values=(-1, 1, 2))[:5]
    yield "typed_matmul", backend.typed_matmul(x, weights, blocks)
    yield "typed_outer", backend.typed_outer(x, y, blocks, 5)
