"""Whose kernel runs: nbkit's or DGL's.

nbkit's take whatever DGL's cannot. On the CPU they first need the edges sorted by node, so DGL's
keep a graph until `graph_cache.sorting_pays`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families.aggregate import Extreme
from nbkit.backends.families.attention import Attention
from nbkit.backends.family import Backend
from nbkit.dgl_bridge.graphs.placement import device_of
from nbkit.explain import explain, is_explaining
from nbkit.ops import transforms
from nbkit.ops.graph_cache import sorting_pays

# Nanoseconds, forward and backward together, on two cores of an x86 server.
_SAVED_A_NUMBER = {"mul": 4, "div": 4, "dot": 4, "softmax": 12}
_LEAST_SOFTMAX = 20_000  # numbers; DGL's is one call each way, and so has less overhead
_SAVED_BY_FUSING = {"gat": 6, "gatv2": 16, "dot": 8}  # likewise, for each number of the messages
# On an accelerator, fusing has not been timed, so it is used only where it saves much memory.
_LEAST_FUSED_BYTES = 100 * 10**6

_goes_by_speed = True


def is_ours(call: str, index: Any, family: type[Backend], op: str, *operands: Tensor) -> bool:
    """`call` is DGL's name for it, and `operands` are those that `op` reads."""
    edges = 0 if device_of(index) else index.num_edges(0)
    # DGL divides by multiplying with 1/x, which gives an unused 0 a gradient of NaN.
    if not edges or op == "div" or needs_ours(*operands):
        return True
    why = _reason_for_dgls(index, edges, family, op, operands)
    if why and is_explaining():
        explain(f"DGL's {call} ({op}, cpu)", "DGL's own kernel", why)
    return not why


def reason_not_to_fuse(
    index: Any, score: str, width: int, dtype: torch.dtype, device: torch.device
) -> str | None:
    """Why an attention layer should not use `ops.attention`. Each message has `width` numbers."""
    edges = index.num_edges(0)
    if not edges * width or transforms.is_transformed() or transforms.is_tracing():
        return "it has no messages, or is being transformed or traced"
    if device.type not in ("cpu", "cuda"):
        return "attention has no kernel for this device"
    if _goes_by_speed and device.type == "cuda":
        if edges * width * dtype.itemsize <= _LEAST_FUSED_BYTES:
            return "its messages would take no more than 100 MB"
    elif _goes_by_speed and not sorting_pays(index, edges, edges * width * _SAVED_BY_FUSING[score]):
        return "this graph is new, and sorting its edges for nbkit's kernel would not pay yet"
    if backend_for(device, Attention, dtype).library is None:
        return "attention has no compiled kernel for this dtype, or its kernel is unavailable"
    return None


def needs_ours(*operands: Tensor) -> bool:
    """Whether DGL's CPU kernels, or their gradients, would raise an error."""
    for data in operands:
        if not data.is_cpu or data.dtype is torch.float16 or not data.numel() or data.is_neg():
            return True
    return is_transformed()


def is_transformed() -> bool:
    """Under torch.func, forward-mode AD or a trace, none of which DGL's kernels support."""
    return transforms.is_transformed() or transforms.is_recording()


@contextmanager
def always_ours() -> Iterator[None]:
    """nbkit's kernels even where DGL's are sooner, or a check would compare DGL with itself."""
    global _goes_by_speed
    usual, _goes_by_speed = _goes_by_speed, False
    try:
        yield
    finally:
        _goes_by_speed = usual


def _reason_for_dgls(
    index: Any, edges: int, family: type[Backend], op: str, operands: tuple[Tensor, ...]
) -> str | None:
    data = operands[0]
    if data.dtype not in (torch.float32, torch.bfloat16):
        return "nbkit has no compiled kernel for this dtype"
    if _goes_by_speed:
        numbers = edges * data.shape[1:].numel()
        if op == "softmax" and numbers < _LEAST_SOFTMAX:
            return "it is faster for a small softmax"
        if family is Extreme and torch.is_grad_enabled() and any(x.requires_grad for x in operands):
            return "its gradient of a maximum or minimum is faster"  # and a tie keeps one winner
        if not sorting_pays(index, edges, numbers * _SAVED_A_NUMBER.get(op, 0)):
            return "this graph is new, and sorting its edges for nbkit's kernel would not pay yet"
    if backend_for(data.device, family, data.dtype).library is None:
        return "nbkit's kernel is unavailable"
    return None
