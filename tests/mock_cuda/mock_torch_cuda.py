"""torch.cuda for the mock GPUs, which are two T4s. support/mock_device.py has their tensors."""

import contextlib
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._device import DeviceContext

from support import mock_device

MEMORY = 15 * 2**30
PROPERTIES = SimpleNamespace(
    name="Mock T4",
    major=7,
    minor=5,
    total_memory=MEMORY,
    multi_processor_count=40,
    L2_cache_size=4 * 2**20,
)
TESTS, TORCH = str(Path(__file__).parents[1]), str(Path(torch.__file__).parent)


class Stream:
    """It stands for an event too. All work is done at once, so there is nothing to wait for."""

    cuda_stream = 0

    def __init__(self, device=None, **_):
        self.device = torch.device("cuda", torch.cuda._utils._get_device_index(device, True))

    def _nothing(self, *_):
        pass

    synchronize = wait = wait_stream = wait_event = _nothing

    def record(self, stream=None):
        self.time = time.perf_counter()

    def record_event(self, event=None):
        return event or self

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)

    def query(self):
        return True


class DefaultOutsideTests(DeviceContext):
    """So that a test can go on making its expected values on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith((TORCH, mock_device.__file__)):
            frame = frame.f_back
        if frame.f_code.co_filename.startswith(TESTS):
            return function(*args, **(kwargs or {}))
        return super().__torch_function__(function, types, args, kwargs)


def install(shim):
    def set_sync_debug_mode(mode):
        mock_device.waiting_is_refused = mode in ("error", 2)

    def nothing(*_, **__):
        return None

    vars(torch.cuda).update(
        is_mock=True,
        is_available=lambda: True,
        device_count=lambda: 2,
        current_device=lambda: shim.exchange_device(-1),
        set_device=lambda device: shim.exchange_device(torch.cuda._get_device_index(device)),
        _exchange_device=shim.exchange_device,
        _maybe_exchange_device=shim.exchange_device,
        get_arch_list=lambda: ["sm_75"],
        get_device_properties=lambda device=None: PROPERTIES,
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
        mem_get_info=lambda device=None: (MEMORY, MEMORY),
        set_sync_debug_mode=set_sync_debug_mode,
        stream=lambda stream: contextlib.nullcontext(),
        **dict.fromkeys(["Stream", "Event", "current_stream", "default_stream"], Stream),
        **dict.fromkeys(["_lazy_init", "synchronize", "reset_peak_memory_stats"], nothing),
        **dict.fromkeys(["memory_allocated", "max_memory_allocated"], lambda device=None: 0),
    )
    mock_device.install_as_cuda()
    if os.environ.get("MOCK_CUDA_DEFAULT"):
        DefaultOutsideTests("cuda").__enter__()
