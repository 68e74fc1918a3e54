"""Run what a program says of "cuda" on the target device.

torch_npu's `transfer_to_npu` and torch_gcu's `transfer_to_gcu` do not serve here. They cannot be
undone, they turn TorchScript off, and they tell torch, DGL and nbkit too that CUDA is present,
which sends each down its CUDA-only branches. Here those get the truth, and only the program's
own code is told otherwise. Where there is nothing to map, no function of torch's is wrapped.
"""

from __future__ import annotations

import functools
import numbers
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from nbkit.errors import NbkitError
from nbkit.hooks.cuda import moves, stand_ins, torch_cuda
from nbkit.hooks.cuda.target import (
    choice,
    is_a_library,
    maps_to_the_cpu,
    may_map,
    notice_idle_accelerator,
    target,
)
from nbkit.hooks.cuda.variable import DEVICE
from nbkit.hooks.notices import notify
from nbkit.hooks.patches import Patch, Patcher, Patches
from nbkit.survey import parse_device
from nbkit.vendors import VENDORS

_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_strided eye full
    full_like hamming_window hann_window kaiser_window linspace logspace normal ones ones_like rand
    rand_like randint randint_like randn randn_like randperm range scalar_tensor
    sparse_compressed_tensor sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor
    tril_indices triu_indices zeros zeros_like
"""
_TENSOR_FACTORIES = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros"

_MAPPING, _WATCHING = Patcher(), Patcher()
_optimizer_hooks: list[RemovableHandle] = []


def start() -> None:
    """Map if there may be a reason to, now or once a plug-in adds its device to torch."""
    if not _WATCHING.on:
        _WATCHING.apply(_watch_for_plugins())
    target.cache_clear()
    if _MAPPING.has(moves.PATCHES) != maps_to_the_cpu():
        _withdraw_mapping()
    if may_map() and not _MAPPING.on:
        if maps_to_the_cpu():
            _MAPPING.apply(moves.PATCHES)
        _MAPPING.apply(_table())  # made afresh each time, because a plug-in patches torch too


def in_force() -> list[Patch]:
    return [*_WATCHING.in_force(), *_MAPPING.in_force()]


def start_for_graph_library() -> None:
    """A device that was named fails here if it is unusable, and not in the middle of the run."""
    start()
    if (chosen := choice()) and chosen.kind != "auto":
        target()
    if not _optimizer_hooks:
        _optimizer_hooks.append(register_optimizer_step_pre_hook(notice_idle_accelerator))


def stop() -> None:
    while _optimizer_hooks:
        _optimizer_hooks.pop().remove()
    os.environ.pop(DEVICE, None)
    _WATCHING.withdraw()
    _withdraw_mapping()


def _withdraw_mapping() -> None:
    """torch.compile lists torch's functions once, and may have listed the mapping's instead."""
    if _MAPPING.on:
        _MAPPING.withdraw()
        rules = sys.modules.get("torch._dynamo.trace_rules")
        for name in ("get_torch_obj_rule_map", "get_tensor_method"):
            if forget := getattr(getattr(rules, name, None), "cache_clear", None):
                forget()


def choose(device: str) -> None:
    """For this process and those that it starts. A device that cannot be used changes nothing."""
    before, os.environ[DEVICE] = os.environ.get(DEVICE, ""), str(parse_device(device))
    target.cache_clear()
    try:
        target()
    except NbkitError:
        os.environ[DEVICE] = before
        raise


def current_target() -> torch.device | None:
    if not _MAPPING.on:
        return None
    found = target()
    if found is None:  # a plug-in is installed, and has no device
        _withdraw_mapping()
    return found


def mapped(device: Any) -> Any:
    """The target's name for "cuda:1", torch.device("cuda") or 1. Anything else is left as it is."""
    if type(device) is not bool and isinstance(device, numbers.Integral) and int(device) >= 0:
        index: int | None = int(device)
    elif isinstance(device, (str, torch.device)) and str(device).partition(":")[0] == "cuda":
        index = torch.device(device).index
    else:
        return device
    found = _announced_target()
    if found is None or (torch.cuda.is_available() and _is_nbkits_own(sys._getframe(2))):
        return device  # beside a real GPU, nbkit.train(device="cuda") means that GPU
    if found.type == "cpu" or found.index is not None:
        return found
    current = getattr(torch, found.type).current_device
    return torch.device(found.type, current() if index is None else index)


# torch.compiler.assume_constant_result, without the seconds that importing the compiler takes.
vars(mapped)["_dynamo_marked_constant"] = True


def _announced_target() -> torch.device | None:
    found = current_target()
    if found is not None:
        notify("cuda", f'What this program calls "cuda" runs on {found}.')
    return found


def _is_nbkits_own(frame: FrameType) -> bool:
    """The hooks and the bridges pass on what the program said, so they count as the program."""
    package, part, *_ = f"{frame.f_globals.get('__name__')}.".split(".")
    return package == "nbkit" and part != "hooks" and not part.endswith("_bridge")


def _target_for(frame: FrameType) -> torch.device | None:
    return None if is_a_library(frame.f_globals.get("__name__")) else _announced_target()


def _watch_for_plugins() -> Patches:
    table = Patches("Start the mapping when a plug-in adds its device to torch.")

    @table.around(torch, "_register_device_module")
    def register(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        start()

    return table


def _map_argument(
    table: Patches,
    owner: Any,
    name: str,
    keyword: str = "device",
    position: int = sys.maxsize,
    convert: Callable[[Any], Any] = mapped,
) -> Any:
    original = getattr(owner, name)
    records_side = maps_to_the_cpu() and name in (_FACTORIES + _TENSOR_FACTORIES).split()

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = convert(kwargs[keyword])
        elif len(args) > position:
            args = (*args[:position], convert(args[position]), *args[position + 1 :])
        # torch 2.1's compiler cannot trace `kwargs.get`.
        if "pin_memory" in kwargs and kwargs["pin_memory"] and not _can_pin():
            kwargs["pin_memory"] = False
        result = original(*args, **kwargs)
        return moves.made(result, name, args, kwargs) if records_side else result

    table.set(owner, name, call)
    return call


def _mapped_name(device: Any) -> Any:
    found = mapped(device)
    return device if found is device else str(found)


def _mapped_type(device: Any) -> Any:
    found = mapped(device)
    return device if found is device else found.type


def _can_pin() -> bool:
    found = current_target()
    return found is None or torch_cuda.can_pin(found)


def _table() -> Patches:
    table = Patches('Run what the program says of "cuda" on the target device.')
    _map_tensors(table)
    _map_defaults_and_storage(table)
    _map_torch_cuda(table)
    _map_autocast(table)
    _map_argument(
        table, torch.serialization, "default_restore_location", "location", 1, _mapped_name
    )
    if torch.distributed.is_available():
        _map_distributed(table)
    return table


def _map_tensors(table: Patches) -> None:
    from torch.jit._builtins import _register_builtin
    from torch.utils._device import DeviceContext, _device_constructors

    _device_constructors()  # set_default_device must go on knowing the factories by their originals
    for name in _FACTORIES.split():
        _register_builtin(_map_argument(table, torch, name), f"aten::{name}")  # and TorchScript too
    for name in _TENSOR_FACTORIES.split():
        _map_argument(table, Tensor, name)
    to = _map_argument(table, Tensor, "to", position=1)
    vars(torch.nn.parameter)["UninitializedTensorMixin"]._allowed_methods.append(to)  # lazy modules
    _map_argument(table, torch.nn.Module, "to", position=1)
    _map_argument(table, DeviceContext, "__init__", position=1)

    @table.around(Tensor, "cuda")
    def cuda(original: Any, tensor: Tensor, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        if current_target() is None:
            return original(tensor, device, *args, **kwargs)
        return tensor.to(mapped("cuda" if device is None else device), None, *args, **kwargs)

    @table.around(Tensor, "pin_memory")
    def pin_memory(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return original(tensor) if _can_pin() else tensor

    @table.around(Tensor, "type")
    def cast(original: Any, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        wanted = _cuda_dtype(dtype)
        if wanted is None:
            return original(tensor, dtype, *args, **kwargs)
        return tensor.to(mapped("cuda"), wanted)

    really_is_cuda: Any = Tensor.is_cuda

    def is_cuda(tensor: Tensor) -> Any:
        found = _target_for(sys._getframe(1))
        return tensor.device.type == found.type if found else really_is_cuda.__get__(tensor)

    table.set(Tensor, "is_cuda", property(is_cuda))

    @table.around(torch, "get_device")
    @table.around(Tensor, "get_device")
    def get_device(original: Any, tensor: Tensor) -> Any:
        is_the_gpu = maps_to_the_cpu() and tensor.is_cpu and _target_for(sys._getframe(2))
        return 0 if is_the_gpu else original(tensor)

    @table.around(Tensor, "record_stream")
    def record_stream(original: Any, tensor: Tensor, stream: Any) -> None:
        if not isinstance(stream, stand_ins.Stream):
            original(tensor, stream)

    real = torch.Generator
    table.set(torch, "Generator", torch_cuda.alias(real, lambda device="cpu": real(mapped(device))))


def _map_defaults_and_storage(table: Patches) -> None:
    has_set_the_device = False

    @table.around(torch, "set_default_tensor_type")
    def set_default_tensor_type(original: Any, t: Any) -> None:
        nonlocal has_set_the_device
        dtype = _cuda_dtype(t)
        if dtype is None:
            original(t)
        else:
            torch.set_default_dtype(dtype)
        if dtype or has_set_the_device:
            torch.set_default_device(mapped("cuda") if dtype else None)
        has_set_the_device = dtype is not None

    @table.around(torch.UntypedStorage, "cuda")
    def cuda(original: Any, storage: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in `map_location=lambda storage, _: storage.cuda()`."""
        if current_target() is None:
            return original(storage, device, *args, **kwargs)
        location = _mapped_name("cuda" if device is None else device)
        return torch.serialization.default_restore_location(storage, location)

    if hasattr(torch.UntypedStorage, "to"):
        _map_argument(table, torch.UntypedStorage, "to")

    @table.around(torch.random, "fork_rng")
    def fork_rng(original: Any, devices: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = current_target()
        if found is None or (kwargs.get("device_type") or "cuda") != "cuda":
            return original(devices, *args, **kwargs)
        if found.type == "cpu":
            return original([], *args, **kwargs)
        devices = None if devices is None else [mapped(device) for device in devices]
        return original(devices, *args, **{**kwargs, "device_type": found.type})


def _cuda_dtype(tensor_type: Any) -> torch.dtype | None:
    """For torch.cuda.FloatTensor or its name, while it is mapped."""
    name = str(getattr(tensor_type, "name", tensor_type))
    if not name.startswith("torch.cuda.") or current_target() is None:
        return None
    dtype: torch.dtype = getattr(torch, name.rpartition(".")[2]).dtype
    return dtype


def _map_torch_cuda(table: Patches) -> None:
    class MappedCuda(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name[0] == "_" or not (callable(value) or name == "default_generators"):
                return value
            found = _target_for(sys._getframe(1))
            return torch_cuda.meaning(self, name, value, found, mapped) if found else value

    for module in torch_cuda.modules():
        table.set(module, "__class__", MappedCuda)
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        table.around(torch.cuda.nvtx, name)(
            lambda original, *args: original(*args) if current_target() is None else 0
        )


def _map_autocast(table: Patches) -> None:
    _map_argument(table, torch.autocast, "__init__", "device_type", 1, _mapped_type)
    if hasattr(torch.amp, "custom_fwd"):
        _map_argument(table, torch.amp, "custom_fwd", "device_type", convert=_mapped_type)
        _map_argument(table, torch.amp, "custom_bwd", "device_type", convert=_mapped_type)
    if hasattr(torch.amp, "GradScaler"):

        @table.around(torch.amp.GradScaler, "__init__")
        def new(original: Any, scaler: Any, device: str = "cuda", *args: Any, **named: Any) -> None:
            original(scaler, _mapped_type(device), *args, **named)

    else:  # before torch 2.3, each device had a class of its own

        @table.around(torch.cuda.amp, "GradScaler")
        def own(original: Any, *args: Any, **kwargs: Any) -> Any:
            amp = getattr(getattr(torch, _mapped_type("cuda")), "amp", None)
            is_other = amp is not torch.cuda.amp and hasattr(amp, "GradScaler")
            return (amp.GradScaler if amp and is_other else original)(*args, **kwargs)


def _map_distributed(table: Patches) -> None:
    def backend(name: Any) -> Any:
        if str(name).lower() != "nccl":
            return name
        kind = _mapped_type("cuda")
        known = next(v.collectives for v in VENDORS.values() if v.torch_device == kind)
        return known or torch.distributed.Backend.default_device_backend_map.get(kind, "gloo")

    def device_ids(ids: Any) -> Any:
        return None if not ids or _mapped_type(ids[0]) == "cpu" else list(map(mapped, ids))

    def output_device(device: Any) -> Any:
        return None if device is None or _mapped_type(device) == "cpu" else mapped(device)

    _map_argument(table, torch.distributed, "init_process_group", "backend", 0, backend)

    @table.around(torch.nn.DataParallel, "__init__")
    @table.around(torch.nn.parallel.DistributedDataParallel, "__init__")
    def new(original: Any, parallel: Any, module: Any, *args: Any, **named: Any) -> None:
        named.update(zip(("device_ids", "output_device"), args))
        ids, output = named.pop("device_ids", None), named.pop("output_device", None)
        original(parallel, module, device_ids(ids), output_device(output), *args[2:], **named)
