"""Whose kernel runs: nbkit's or DGL's.

On the CPU, nbkit's first need the edges grouped by node, which takes longer than most single
kernels. A sampled block or a batch is gone before that pays, so a graph moves over when one call
saves as much as the grouping costs, or when it has been used often enough to be staying.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.families import FAMILIES
from nbkit.dgl_bridge.graphs.placement import device_of
from nbkit.ops import transforms

PATIENCE = 16  # calls on one graph

# Nanoseconds, forward and backward together, on two cores of an x86 server.
_GROUPING, _GROUPING_AN_EDGE = 1_500_000, 80
_SAVED_A_NUMBER = {"mul": 4, "div": 4, "dot": 4, "softmax": 12}
_LEAST_SOFTMAX = 20_000  # numbers; DGL's is one call each way, and so has less overhead

_USES = "_nbkit_uses"


def is_ours(index: Any, family: str, op: str, data: Tensor) -> bool:
    """`family` is sum, extreme or edgewise, and `data` is the first operand."""
    if device_of(index) or not data.is_cpu or data.dtype is torch.float16 or is_transformed():
        return True  # DGL cannot
    if op == "div":
        return True  # DGL multiplies by 1/x, which gives an unused 0 a gradient of NaN
    if data.dtype not in (torch.float32, torch.bfloat16):
        return False
    if PATIENCE and not _pays(index, family, op, data):
        return False
    return backend_for(data.device, FAMILIES[family], data.dtype).library is not None


def is_transformed() -> bool:
    """Under torch.func, forward-mode AD or a trace, none of which DGL's kernels support."""
    return transforms.is_transformed() or torch._C._get_tracing_state() is not None


def settle(index: Any) -> None:
    """Treat this graph as one that stays."""
    index.__dict__[_USES] = PATIENCE


@contextmanager
def always_ours() -> Iterator[None]:
    """nbkit's kernels even where DGL's are sooner, or a check would compare DGL with itself."""
    global PATIENCE
    usual, PATIENCE = PATIENCE, 0
    try:
        yield
    finally:
        PATIENCE = usual


def _pays(index: Any, family: str, op: str, data: Tensor) -> bool:
    edges = index.num_edges(0)
    numbers = edges * data.shape[1:].numel()
    if op == "softmax" and numbers < _LEAST_SOFTMAX:
        return False
    if family == "extreme" and data.requires_grad and torch.is_grad_enabled():
        return False  # DGL's gradient is shorter, and a tie then has one winner from call to call
    uses = index.__dict__[_USES] = index.__dict__.get(_USES, 0) + 1
    if uses > PATIENCE:
        return True
    if numbers * _SAVED_A_NUMBER.get(op, 0) < _GROUPING + edges * _GROUPING_AN_EDGE:
        return False
    settle(index)
    return True
