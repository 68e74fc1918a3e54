"""What DGL's callers expect of any kernel: its way with autocast, and its kind of error."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import dgl
import torch
from torch import Tensor

from nbkit.errors import ArgumentError
from nbkit.ops.arguments import autocast_dtype


class KernelError(ArgumentError, dgl.DGLError):  # type: ignore[misc]
    """Programs written for DGL catch DGLError."""


def as_in_dgl(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Give a kernel DGL's way with autocast and DGL's kind of error."""

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        floats = [a for a in (*args, *kwargs.values()) if _is_float(a)]
        kind = floats[0].device.type if floats else "cpu"
        lower = autocast_dtype(kind)
        try:
            # DGL lowers every operand on a GPU. On the CPU it lowers none, and refuses a mixture.
            if lower is None or (kind == "cpu" and len({a.dtype for a in floats}) == 1):
                return kernel(*args, **kwargs)
            with torch.autocast(kind, enabled=False):
                named = {name: _cast(value, lower) for name, value in kwargs.items()}
                return kernel(*(_cast(value, lower) for value in args), **named)
        except ArgumentError as failure:
            raise KernelError(failure.finding) from None

    return run


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _cast(value: Any, dtype: torch.dtype) -> Any:
    return value.to(dtype) if _is_float(value) and value.dtype is not torch.float64 else value
