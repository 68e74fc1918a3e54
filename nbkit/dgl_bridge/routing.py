"""Whose kernel runs: nbkit's or DGL's."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from nbkit.dgl_bridge.placement import device_of
from nbkit.ops.backend import operators_for


def is_ours(index: Any, family: str, op: str, data: Tensor) -> bool:
    if device_of(index) or not data.is_cpu or data.dtype is torch.float16:
        return True  # DGL cannot
    if data.dtype not in (torch.float32, torch.bfloat16):
        return False
    return operators_for(data.device, data.dtype, family).name != "reference"
