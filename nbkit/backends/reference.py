"""What the families' references share.

A reference takes a graph's edges a slice at a time, so it never holds an edges-by-features tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

VALUES_AT_ONCE = 2**20
ON_AN_ACCELERATOR = 16  # times as many, since there each slice costs launches
MOST_BAGS = 2**17  # in one embedding_bag: an NPU's cores keep their offsets on the chip

APPLY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda a, b: (a * b).sum(2, keepdim=True),
}


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def slices(edges: int, features: Tensor) -> Iterator[slice]:
    size = max(at_once(VALUES_AT_ONCE, features) // (features.shape[1] * features.shape[2]), 1)
    return (slice(start, start + size) for start in range(0, edges, size))


def gather(data: Tensor, index: Tensor | None, part: slice) -> Tensor:
    picked = data[part] if index is None else data.index_select(0, index[part])
    return picked.to(widened(data.dtype))


def embedding_bag(
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    mode: str,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
) -> Tensor:
    """F.embedding_bag would call the forward-only form, which up to CANN 8.2 is another kernel,
    behind the operator compiler."""
    number = ("sum", "mean", "max").index(mode)
    return torch._embedding_bag(
        table, index, offsets, False, number, False, weights, include_last_offset
    )[0]


def at_once(on_the_cpu: int, data: Tensor) -> int:
    return on_the_cpu if data.device.type == "cpu" else on_the_cpu * ON_AN_ACCELERATOR


def owners_of(ends: Tensor, count: int) -> Tensor:
    """The run that each of `count` places lies in, where run i ends before place ends[i].

    torch_npu 2.1 lacks repeat_interleave, and torch_gcu lacks searchsorted.
    """
    marks = torch.zeros(count + 1, dtype=torch.int32, device=ends.device)
    return marks.index_add_(0, ends, torch.ones_like(ends, dtype=torch.int32))[:count].cumsum(0)
