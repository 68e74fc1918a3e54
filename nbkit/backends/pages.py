"""Matrices whose rows are gathered at random, in huge pages.

With pages of 4 KB, nearly every gathered row also misses the processor's cache of addresses.
Linux gives pages of 2 MB only to memory that asks for them.
"""

from __future__ import annotations

import mmap
from contextlib import suppress

import torch
from torch import Tensor

HUGE_PAGE = 2**21
STAGGER = 17 * 64  # floats between matrices, so that their equal rows lie in different cache sets


def zero_matrices(count: int, rows: int, width: int, device: torch.device) -> list[Tensor]:
    """`count` float32 matrices of zeros, each starting on a cache line."""
    size = rows * width
    if device.type != "cpu" or 4 * size < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [torch.zeros(rows, width, dtype=torch.float32, device=device) for _ in range(count)]
    return [_in_huge_pages(size, STAGGER * number).view(rows, width) for number in range(count)]


def _in_huge_pages(size: int, skipped: int) -> Tensor:
    memory = mmap.mmap(-1, 4 * (skipped + size), mmap.MAP_PRIVATE)
    with suppress(OSError):  # a Linux built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.float32, offset=4 * skipped)
