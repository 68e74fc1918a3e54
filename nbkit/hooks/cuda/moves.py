"""Make moves copy as they do on a GPU, while the CPU stands for one.

Both sides are then the same memory, so torch itself would never copy, and
`best = {k: v.cpu() for k, v in model.state_dict().items()}` would follow the live weights.

A tensor that was made on a side, or moved to it, has that side recorded for its storage, which
its views share. Moving it there again returns it as it is. The result of an operation has no
record, so it is copied, unless it is a parameter: a copy of that would no longer be a leaf.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import SharedCache, StorageWeakRef
from torch.nn import Module, Parameter

from nbkit.hooks.cuda.target import GPU, is_a_library
from nbkit.hooks.patches import Patches

PATCHES = Patches('Copy between "cuda" and "cpu" as a GPU does, while the CPU stands for it.')

# These and GPU all equal torch.device("cpu"), and are told apart by identity.
HOST = torch.device("cpu")
EITHER = torch.device("cpu")  # what `x.device` gives, so that `y.to(x.device)` is no move to HOST

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


class _Record(StorageWeakRef):
    side: torch.device


class _Sides:
    """A weak reference keeps a storage's address from being used again."""

    def __init__(self) -> None:
        self.has_used_the_gpu = False
        self._records = SharedCache()

    def of(self, tensor: Tensor) -> torch.device | None:
        storage = _storage(tensor)
        record = None if storage is None else self._records.get(storage._cdata)
        return record.side if record else None

    def record(self, tensor: Tensor, side: torch.device) -> Tensor:
        self.has_used_the_gpu |= side is GPU
        if side is not EITHER and (storage := _storage(tensor)) is not None:
            record = self._records[storage._cdata] = _Record(storage)
            record.side = side
        return tensor


SIDES = _Sides()


def _storage(tensor: Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage() if type(tensor) in (Tensor, Parameter) else None
    except RuntimeError:  # it is sparse, or wrapped by torch.func
        return None


def moved(tensor: Tensor, to: torch.device, keeps_leaves: bool = True) -> Tensor:
    is_parameter = isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.is_leaf)
    if _is_compiling():
        return tensor if is_parameter else tensor.clone()
    if torch.nn.parameter.is_lazy(tensor) or not (to is GPU or SIDES.has_used_the_gpu):
        return tensor
    now = SIDES.of(tensor)
    if now is to or (now is GPU and to is EITHER):
        return tensor
    is_in_doubt = now is None or to is EITHER
    stays = is_parameter and keeps_leaves and is_in_doubt
    return SIDES.record(tensor if stays else tensor.clone(), to)


def made(tensor: Tensor, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    """Record the side of what the factory `name` has returned."""
    if _is_compiling() or "out" in kwargs:
        return tensor
    device, may_share = kwargs.get("device"), name in ("as_tensor", "asarray")
    if device is GPU:
        return moved(tensor, GPU) if may_share else SIDES.record(tensor, GPU)
    if may_share:
        return moved(tensor, side) if (side := destination(device)) else tensor
    follows_something = torch._C._len_torch_function_stack() or any(
        isinstance(value, Tensor) for value in (*args, *kwargs.values())
    )
    return tensor if device is not None or follows_something else SIDES.record(tensor, HOST)


def destination(device: object, passing: tuple[str, ...] = ()) -> torch.device | None:
    """The side that an argument of `to` names. None if a library makes the move for itself.

    The modules in `passing` only pass their caller's move on.
    """
    if device is GPU:
        return GPU
    if device is EITHER or (isinstance(device, Tensor) and device.is_cpu):
        side = EITHER
    elif isinstance(device, (str, torch.device)) and torch.device(device).type == "cpu":
        side = HOST
    else:
        return None
    return side if _is_compiling() or _is_the_programs(("nbkit.hooks.", *passing)) else None


def _is_the_programs(passing: tuple[str, ...]) -> bool:
    frame: Any = sys._getframe(1)
    while (module := frame.f_globals.get("__name__") or "").startswith(passing):
        frame = frame.f_back
    # An optimizer moves the state that the program loads into it, and then updates it in place.
    return module == "torch.optim.optimizer" or not is_a_library(module)


@PATCHES.around(Tensor, "to")
def _to(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = original(tensor, *args, **kwargs)
    side = destination(args[0] if args else kwargs.get("device"))
    if side is None:
        return result
    if result is tensor:
        return moved(tensor, side)
    return result if _is_compiling() else SIDES.record(result, side)


@PATCHES.around(Tensor, "cpu")
def _cpu(original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if torch.nn.parameter.is_lazy(tensor) and tensor.is_cpu:  # it allows only torch's own `cpu`
        return tensor
    result = original(tensor, *args, **kwargs)
    return moved(tensor, HOST) if result is tensor and destination(HOST) else result


_real_device: Any = Tensor.device


def _device(tensor: Tensor) -> Any:
    device = _real_device.__get__(tensor)
    return EITHER if device == EITHER else device


PATCHES.set(Tensor, "device", property(_device))


# A module keeps its parameters and replaces their data, so an optimizer made earlier still works.


def _move_module(module: Module, side: torch.device | None) -> Any:
    if side is None or side is EITHER:
        return module
    return module._apply(lambda tensor: moved(tensor, side, keeps_leaves=False))


@PATCHES.around(Module, "to")
def _module_to(original: Any, module: Module, *args: Any, **kwargs: Any) -> Any:
    side = destination(args[0] if args else kwargs.get("device"))
    return _move_module(original(module, *args, **kwargs), side)


@PATCHES.around(Module, "cpu")
def _module_cpu(original: Any, module: Module) -> Any:
    return _move_module(original(module), destination(HOST))


@PATCHES.around(Module, "cuda")
def _module_cuda(original: Any, module: Module, device: object = None) -> Any:
    return _move_module(module, GPU)
