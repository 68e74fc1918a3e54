"""Harmless stand-ins for the names of `torch.cuda` that the target device lacks."""

from __future__ import annotations

import collections
import contextlib
import operator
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


class Stream:
    __init__ = wait_event = wait_stream = synchronize = _nothing
    query = _constant(True)

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


class _Context(contextlib.nullcontext):  # type: ignore[type-arg]
    def __init__(self, device_or_stream: object = None) -> None:
        super().__init__()


class TensorType(type):
    """As `torch.cuda.FloatTensor`, which makes tensors and is given to `Tensor.type`."""

    name: str
    on_cpu: Any
    device: torch.device

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        device = cls.device if device is None else device
        on_host = [x.cpu() if torch.is_tensor(x) and cls.on_cpu.is_sparse else x for x in args]
        return cls.on_cpu(*on_host).to(device)

    def __instancecheck__(cls, value: Any) -> bool:
        is_there = torch.is_tensor(value) and value.device.type == cls.device.type
        return is_there and (value.dtype, value.layout) == (cls.on_cpu.dtype, cls.on_cpu.layout)


def tensor_type(name: str, target: torch.device) -> TensorType:
    """`name` is such as "FloatTensor" or "sparse.FloatTensor"."""
    on_cpu = operator.attrgetter(name)(torch)
    facts = {"name": f"torch.cuda.{name}", "on_cpu": on_cpu, "device": target, "is_cuda": True}
    return TensorType(name, (), {**facts, "dtype": on_cpu.dtype, "layout": on_cpu.layout})


_CAPABILITY = 8, 0  # programs compare it with this to choose bfloat16


def properties(device: torch.device) -> SimpleNamespace:
    return SimpleNamespace(
        name=device.type.upper(),
        total_memory=_memory(),
        major=_CAPABILITY[0],
        minor=_CAPABILITY[1],
        multi_processor_count=torch.get_num_threads(),
    )


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def _each(names: str, stand_in: Callable[..., Any]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), stand_in)


_ZERO = """
    current_device device_memory_used get_sync_debug_mode max_memory_allocated max_memory_cached
    max_memory_reserved memory_allocated memory_cached memory_reserved memory_usage utilization
"""
_DOING_NOTHING = """
    empty_cache init ipc_collect profiler.start profiler.stop reset_accumulated_host_memory_stats
    reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_peak_host_memory_stats reset_peak_memory_stats set_device set_per_process_memory_fraction
    set_stream set_sync_debug_mode synchronize
"""

NAMES: dict[str, Any] = {
    **_each(_ZERO, _constant(0)),
    **_each(_DOING_NOTHING, _nothing),
    **_each("is_available is_bf16_supported is_initialized", _constant(True)),
    **_each(
        "can_device_access_peer is_current_stream_capturing is_tf32_supported", _constant(False)
    ),
    **_each("list_gpu_processes memory_summary", _constant("")),
    **_each("host_memory_stats memory_stats", lambda *device: collections.defaultdict(int)),
    **_each("host_memory_stats_as_nested_dict memory_stats_as_nested_dict", lambda *device: {}),
    **_each("StreamContext device device_of profiler.profile stream", _Context),
    **_each("current_stream default_stream", _constant(Stream())),
    "Event": _Event,
    "Stream": Stream,
    "device_count": _constant(1),
    "get_device_capability": _constant(_CAPABILITY),
    "get_device_name": _constant("CPU"),
    "get_device_properties": properties,
    "get_per_process_memory_fraction": _constant(1.0),
    "mem_get_info": lambda device: (_memory(), _memory()),
    "memory_snapshot": lambda *args, **kwargs: [],
    # The CPU has one generator for both sides.
    **_each("manual_seed manual_seed_all", _seed),
    **_each("seed seed_all", lambda: _seed(torch.default_generator.seed())),
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device: torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": lambda new_state, device: torch.set_rng_state(new_state),
    "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]),
}
