"""What a program finds in `torch.cuda` and its submodules while another device stands for it.

Each name is the target's own, as in `torch.npu`; or else a harmless stand-in; or else it refuses
to be called. So a name that a later torch adds is covered too.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from nbkit.errors import Finding, NbkitError
from nbkit.hooks.cuda import stand_ins

Mapped = Callable[[Any], Any]

_DEVICE_ARGUMENTS = "device", "peer_device"
_NEED_NO_DEVICE = {"cudaStatus", "get_arch_list", "get_gencode_flags", "nccl.is_available"}
# torch_npu has these, but nbkit's kernels are not known to be captured by its graphs.
_CUDA_GRAPHS = {"CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables"}
_SELECTING = {"current_device", "device_count"}


class NotMapped(NbkitError, RuntimeError):
    pass


def modules() -> list[ModuleType]:
    """mapping.py deals with `amp` and `nvtx`, and torch.nn.parallel owns `comm`."""
    parts = (
        value
        for name, value in vars(torch.cuda).items()
        if isinstance(value, ModuleType) and value.__name__ == f"torch.cuda.{name}"
        if name[0] != "_" and name not in ("amp", "comm", "nvtx")
    )
    return [torch.cuda, *parts]


@functools.cache
def meaning(module: ModuleType, name: str, real: Any, target: torch.device, mapped: Mapped) -> Any:
    if module is not torch.cuda:
        if vars(torch.cuda).get(name) is real:  # as torch.cuda.random.manual_seed is
            return meaning(torch.cuda, name, real, target, mapped)
        name = f"{module.__name__.rpartition('.')[2]}.{name}"
    own = getattr(getattr(torch, target.type), name, None) if target.type != "cpu" else None
    stand_in = stand_ins.NAMES.get(name)
    if name.endswith("Tensor") and isinstance(real, type):
        return stand_ins.tensor_type(name, target)
    if name == "default_generators":
        return (torch.default_generator,) if own is None else own
    if name in _SELECTING and target.index is not None:  # the program sees this one alone
        return stand_in
    if target.type == "cuda":
        return _mapping_devices(real, real, mapped) if _is_cudas(real) else real
    if stand_in is None and (name in _NEED_NO_DEVICE or not _is_cudas(real)):
        return real
    if name == "get_device_properties" and own:
        own = functools.partial(_with_cudas_properties, own)
    elif name == "get_device_capability" or name in _CUDA_GRAPHS:
        own = None
    function = own or stand_in
    return _mapping_devices(real, function, mapped) if function else _refusing(real, name, target)


def _is_cudas(value: Any) -> bool:
    """Whether it is one of torch.cuda's functions or classes, other than an exception."""
    is_exception = isinstance(value, type) and issubclass(value, BaseException)
    home = str(getattr(value, "__module__", ""))
    return callable(value) and home.startswith("torch.cuda") and not is_exception


def _mapping_devices(real: Any, function: Any, mapped: Mapped) -> Any:
    """`function` takes the arguments of `real` in the same order, though not by the same names."""
    try:
        signature = inspect.signature(real)
    except ValueError:
        return function
    devices = [name for name in _DEVICE_ARGUMENTS if name in signature.parameters]
    if not devices or real.__name__.endswith("Storage"):  # which may not be given its device
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name in devices:
            given = bound.arguments.get(name)
            bound.arguments[name] = mapped("cuda" if given is None else given)
        return function(*bound.args, **bound.kwargs)

    return alias(function, call) if isinstance(function, type) else call


def _with_cudas_properties(own: Any, device: torch.device) -> SimpleNamespace:
    """torch_npu leaves None in the fields that only a GPU has, and programs compare them."""
    theirs = own(device)
    fields = {name: getattr(theirs, name) for name in dir(theirs) if name[0] != "_"}
    known = {name: value for name, value in fields.items() if value is not None}
    return SimpleNamespace(**{**fields, **vars(stand_ins.properties(device)), **known})


def _refusing(real: Any, name: str, target: torch.device) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        summary = f'torch.cuda.{name} has no equivalent on {target}, which stands for "cuda" here.'
        remedy = "Turn off the program's option that uses it, or run the program on a GPU."
        raise NotMapped(Finding("cuda-not-mapped", summary, remedy))

    return alias(real, refuse) if isinstance(real, type) else refuse


def alias(real: type, make: Callable[..., Any]) -> type:
    """A class that stands for `real` in `isinstance` and as a base, and whose call is `make`."""

    class Alias(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real) if cls is made else cls in type(instance).__mro__

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return (make if cls is made else super().__call__)(*args, **kwargs)

    made: type = Alias(real.__name__, (real,), {"__module__": real.__module__})
    return made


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
