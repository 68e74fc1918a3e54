"""Reductions over the rows of a CSR structure, by torch_npu's `embedding_bag`.

Its kernel (CANN's ops-nn, index/embedding_bag) sets the limits that shape this file:

- A core keeps all of its offsets on the chip, so one call takes a bounded number of bags.
- Cores get equal numbers of bags and add one row at a time, so a long bag is slow and inexact.
- With no indices it returns without writing its result.
- Indices and offsets become int32.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.reference import MOST_BAGS, embedding_bag
from nbkit.csr import Csr
from nbkit.graph import Rows

MOST_SLOTS = 2**24  # float32 holds every position in a block exactly
LONGEST_BAG = 1024

_known: WeakKeyDictionary[Csr | Rows, dict[int, list[Block]]] = WeakKeyDictionary()


class Block:
    """A run of slots and the rows that they belong to. Its first and last rows may go on in the
    neighbouring blocks."""

    def __init__(self, slots: slice, rows: slice, on_host: Any, on_device: Tensor) -> None:
        """Both arrays hold the offsets of all the rows; a copy would make the host wait."""
        self.slots, self.rows = slots, rows
        bounds, start, stop = slice(rows.start, rows.stop + 1), slots.start, slots.stop
        offsets = on_host[bounds].clip(start, stop) - start
        inside = (on_device[bounds].clamp(start, stop) - start).int()
        self.empty, self._levels = (inside[1:] == inside[:-1])[:, None], [inside]
        if np.diff(offsets).max() > LONGEST_BAG:  # reduce pieces of rows, and then the pieces
            pieces = np.union1d(offsets, np.arange(0, offsets[-1], LONGEST_BAG))
            levels = (level.astype(np.int32) for level in (pieces, pieces.searchsorted(offsets)))
            self._levels = [torch.from_numpy(level).to(inside.device) for level in levels]

    def reduce(
        self, mode: str, table: Tensor, index: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """The sum or max, for each row, of weights * table[index]. An empty row gives 0.

        `index` and `weights` have an entry for each of this block's slots.
        """
        for offsets in self._levels:
            if index is None:
                index = torch.arange(len(table), dtype=torch.int32, device=table.device)
            table = embedding_bag(table, index, offsets, mode, weights, include_last_offset=True)
            index = weights = None
        return table


def blocks_of(owner: Csr | Rows, most_slots: int = MOST_SLOTS) -> list[Block]:
    """They live as long as `owner`, so at most the first use reads its offsets back."""
    known = _known.setdefault(owner, {})
    if most_slots not in known:
        kept = owner.host_offsets if isinstance(owner, Rows) else None
        on_host = owner.offsets.cpu() if kept is None else kept
        known[most_slots] = list(_cut(on_host.numpy(), owner.offsets, most_slots))
    return known[most_slots]


def _cut(offsets: Any, on_device: Tensor, most_slots: int) -> Iterator[Block]:
    start = 0
    while start < offsets[-1]:
        first = int(np.searchsorted(offsets, start, "right")) - 1
        stop = min(start + most_slots, int(offsets[min(first + MOST_BAGS, len(offsets) - 1)]))
        end = int(np.searchsorted(offsets, stop, "left"))
        yield Block(slice(start, stop), slice(first, end), offsets, on_device)
        start = stop


def product(owner: Csr | Rows, table: Tensor, index: Tensor, weights: Tensor | None) -> Tensor:
    """Row r is the sum over its slots s of weights[s] * table[index[s]]."""
    count, blocks = len(owner.offsets) - 1, blocks_of(owner)

    def part(block: Block) -> Tensor:
        own = None if weights is None else weights[block.slots]
        return block.reduce("sum", table, index[block.slots], own)

    if len(blocks) == 1 and blocks[0].rows == slice(0, count):
        return part(blocks[0])
    total = table.new_zeros(count, table.shape[1])
    for block in blocks:
        total[block.rows].add_(part(block))
    return total
