"""What a program finds in `torch.cuda` while another device stands for it.

Each name is the target's own, as in `torch.npu`, or a harmless stand-in where it has none.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class _Event:
    """On a device without streams, all work is done when its call returns."""

    __init__ = wait = synchronize = _nothing
    query = _constant(True)

    def record(self, stream: object = None) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        return (end.time - self.time) * 1000


class _Stream:
    __init__ = wait_event = wait_stream = synchronize = _nothing
    query = _constant(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


class _TensorType(type):
    """As `torch.cuda.FloatTensor`, which makes tensors and is given to `Tensor.type`."""

    name: str
    on_cpu: Any
    device: torch.device

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_cpu(*args).to(cls.device if device is None else device)

    def __instancecheck__(cls, value: Any) -> bool:
        is_there = torch.is_tensor(value) and value.device.type == cls.device.type
        return is_there and value.dtype is cls.on_cpu.dtype


_CAPABILITY = 8, 0  # programs compare it with this to choose bfloat16
_MEMORY_COUNTS = """
    max_memory_allocated max_memory_cached max_memory_reserved memory_allocated memory_cached
    memory_reserved
"""
_TAKING_A_DEVICE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_MEMORY_COUNTS.split(), _constant(0)),
    **dict.fromkeys(("reset_max_memory_allocated", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(("current_stream", "default_stream"), _constant(_Stream())),
    **dict.fromkeys(("set_device", "synchronize"), _nothing),
    "device": _constant(contextlib.nullcontext()),
    "get_device_name": _constant("CPU"),
    "get_device_properties": lambda device: SimpleNamespace(
        name=device.type.upper(), total_memory=_memory(), major=_CAPABILITY[0], minor=_CAPABILITY[1]
    ),
    "get_rng_state": lambda device: torch.get_rng_state(),
    "mem_get_info": lambda device: (_memory(), _memory()),
    "memory_stats": lambda device: {},
    "memory_summary": _constant(""),
}
_OTHERS: dict[str, Any] = {
    **dict.fromkeys(("empty_cache", "init", "manual_seed", "manual_seed_all"), _nothing),
    **dict.fromkeys(("is_available", "is_bf16_supported", "is_initialized"), _constant(True)),
    "Event": _Event,
    "Stream": _Stream,
    "current_device": _constant(0),
    "device_count": _constant(1),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "set_rng_state_all": lambda states: torch.set_rng_state(states[0]),
    "stream": _constant(contextlib.nullcontext()),
}
_KINDS = "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"
_TENSOR_TYPES = [f"{kind}Tensor" for kind in _KINDS]

NAMES = {*_TAKING_A_DEVICE, *_OTHERS, *_TENSOR_TYPES, "get_device_capability"}


@functools.cache
def on(target: torch.device, mapped: Callable[[Any], Any]) -> dict[str, Any]:
    """What each of NAMES means there."""
    module: Any = None if target.type == "cpu" else getattr(torch, target.type)

    def taking_a_device(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(device: Any = None, *args: Any, **kwargs: Any) -> Any:
            return function(target if device is None else mapped(device), *args, **kwargs)

        return call

    names = {name: getattr(module, name, stand_in) for name, stand_in in _OTHERS.items()}
    for name, stand_in in _TAKING_A_DEVICE.items():
        names[name] = taking_a_device(getattr(module, name, stand_in))
    for name in _TENSOR_TYPES:
        facts = {"name": f"torch.cuda.{name}", "on_cpu": getattr(torch, name), "device": target}
        names[name] = _TensorType(name, (), facts)
    if target.index is not None:  # the program sees this one alone
        names.update({name: _OTHERS[name] for name in ("current_device", "device_count")})
    capability = module.get_device_capability if target.type == "cuda" else _constant(_CAPABILITY)
    return {**names, "get_device_capability": taking_a_device(capability)}


@functools.cache
def can_pin(target: torch.device) -> bool:
    """Pinning only speeds copies up, so it is skipped where the target has no such memory."""
    try:
        return (
            target.type != "cpu"
            and torch._C._VariableFunctions.empty(1, device="cpu", pin_memory=True).is_pinned()
        )
    except (RuntimeError, NotImplementedError):
        return False
