"""Let objects of DGL's CPU library claim to be on a device.

They all stay in host memory, and one that is "on" a device only carries its name. Whatever libdgl
makes from such an object claims the same device, and its arrays reach Python as tensors there.
So the whole graph API follows from the one class through which DGL calls its library.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import dgl
import torch
from dgl import backend
from dgl._ffi.function import Function
from dgl._ffi.object import ObjectBase
from dgl._ffi.object_generic import ObjectGeneric
from dgl.graph_index import GraphIndex
from dgl.heterograph_index import FlattenedHeteroGraph, HeteroGraphIndex
from dgl.ndarray import NDArray
from torch import Tensor

from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.hooks.cuda import moves
from nbkit.hooks.cuda.mapping import mapped
from nbkit.hooks.cuda.target import GPU, maps_to_the_cpu
from nbkit.hooks.patches import Patches

PATCHES = Patches("Let a graph be on a device while its structure stays on the host.")

_CLAIM, _WRITES_TO = "_nbkit_device", "_nbkit_writes_to"
_HANDLES = (ObjectBase, ObjectGeneric, NDArray, Function)
_PASSING = __package__, "dgl.heterograph"  # what `g.cpu()` goes through on its way here
_HOST = dgl.ndarray.cpu()
_one_at_a_time = threading.Lock()
_new_handle = HeteroGraphIndex.copy_to  # from the host to the host, it shares the structure


@dataclass(frozen=True)
class Claim:
    """Serves as a DGLContext. libdgl reads the two numbers, which say "the CPU"."""

    device: torch.device
    device_type: ClassVar[int] = _HOST.device_type
    device_id: ClassVar[int] = _HOST.device_id


def device_of(handle: Any) -> torch.device | None:
    """The device that it claims, or None for the CPU."""
    device: torch.device | None = handle.__dict__.get(_CLAIM)
    return device


def on_host(index: Any) -> Any:
    """The same graph, with no claim."""
    return claiming(None, _new_handle(index, _HOST)) if device_of(index) else index


def claiming(device: torch.device | None, value: Any) -> Any:
    # A GraphIndex is the graph of a heterograph's types, which DGL expects on the host.
    if isinstance(value, _HANDLES) and not isinstance(value, GraphIndex):
        value.__dict__[_CLAIM] = device
    return value


def _first_claim(values: Iterable[Any]) -> torch.device | None:
    for value in values:
        if isinstance(value, _HANDLES):
            if device := device_of(value):
                return device
        elif isinstance(value, (list, tuple)) and (device := _first_claim(value)):
            return device
    return None


def _follow_claims() -> None:
    """This slows every call into libdgl a little, so it waits until something leaves the CPU."""
    with _one_at_a_time:  # a data loader moves graphs in a thread of its own
        _patch_the_binding()


@functools.cache
def _patch_the_binding() -> None:
    call, construct = Function.__call__, ObjectBase.__init_handle_by_constructor__

    def call_and_claim(function: Any, *args: Any) -> Any:
        result = call(function, *args)
        device = device_of(function) or _first_claim(args)
        if device is None:
            return result
        for array in args:
            if isinstance(array, NDArray) and _WRITES_TO in array.__dict__:
                target, written = array.__dict__[_WRITES_TO]
                target.copy_(written)
        return claiming(device, result)

    def construct_and_claim(handle: Any, constructor: Any, *args: Any) -> None:
        construct(handle, constructor, *args)
        claiming(_first_claim(args), handle)

    def field_and_claim(handle: Any, name: str) -> Any:
        try:
            field = ObjectBase.__getattribute__(handle, name)
        except AttributeError:  # the ctypes binding reads fields only here
            field = ObjectBase.__getattr__(handle, name)
        return field if name.startswith("_") else claiming(device_of(handle), field)

    def context(original: Any) -> property:
        return property(lambda it: Claim(d) if (d := device_of(it)) else original.fget(it))

    binding = Patches("Give what libdgl returns the device of its arguments.")
    binding.set(Function, "__call__", call_and_claim)
    binding.set(ObjectBase, "__init_handle_by_constructor__", construct_and_claim)
    binding.set(FlattenedHeteroGraph, "__getattribute__", field_and_claim)
    binding.set(NDArray, "ctx", context(NDArray.ctx))
    binding.set(HeteroGraphIndex, "ctx", context(HeteroGraphIndex.ctx))
    PATCHER.apply(binding)


@PATCHES.around(dgl.utils, "to_dgl_context")
def _to_context(original: Any, ctx: Any) -> Any:
    ctx = mapped(ctx)
    if torch.device(ctx).type == "cpu":
        return original(ctx)
    device = torch.empty(0, device=ctx).device  # "cuda" gains its number, or torch says why not
    _follow_claims()
    return Claim(device)


@PATCHES.around(backend, "to_backend_ctx")
def _from_context(original: Any, dglctx: Any) -> Any:
    device = dglctx.device if isinstance(dglctx, Claim) else original(dglctx)
    return moves.EITHER if device == moves.EITHER else device


@PATCHES.around(HeteroGraphIndex, "copy_to")
def _move_graph(original: Any, index: Any, ctx: Any) -> Any:
    device = ctx.device if isinstance(ctx, Claim) else None
    if device is not None and device == device_of(index):
        return index  # with all that is cached on it
    return claiming(device, original(index, ctx))


_COPIES = 'Copy a graph from "cuda" to "cpu" as a GPU does, while the CPU stands for it.'


@PATCHES.around(dgl.DGLGraph, "to", _COPIES)
def _to(original: Any, graph: Any, device: Any, **kwargs: Any) -> Any:
    if maps_to_the_cpu() and moves.SIDES.has_used_the_gpu and _is_the_host(device):
        return _copy_for_the_host(original(graph, "cpu", **kwargs))  # by name, it is a new graph
    return original(graph, device, **kwargs)


def _is_the_host(device: Any) -> bool:
    return moves.destination(device, _PASSING) is moves.HOST


def _copy_for_the_host(graph: Any) -> Any:
    for frame in (*graph._node_frames, *graph._edge_frames):
        frame.update({name: moves.moved(frame[name], moves.HOST) for name in list(frame)})
    return graph


@PATCHES.around(backend, "copy_to")
def _move_tensor(original: Any, input: Tensor, ctx: Any, **kwargs: Any) -> Any:
    ctx = mapped(ctx)
    known = ctx is not GPU and torch.device(ctx).type in ("cpu", "cuda")
    return original(input, ctx, **kwargs) if known else input.to(ctx, **kwargs)


@PATCHES.around(backend, "zerocopy_to_dgl_ndarray")
def _to_array(original: Any, data: Tensor) -> Any:
    if data.is_cpu:
        return original(data)
    _follow_claims()
    return claiming(data.device, original(data.detach().cpu()))


@PATCHES.around(backend, "zerocopy_to_dgl_ndarray_for_write")
def _to_writable_array(original: Any, input: Tensor) -> Any:
    if input.is_cpu:
        return original(input)
    _follow_claims()
    written = input.detach().cpu()
    array = claiming(input.device, original(written))
    array.__dict__[_WRITES_TO] = input.detach(), written
    return array


@PATCHES.around(backend, "zerocopy_from_dgl_ndarray")
def _to_tensor(original: Any, data: Any) -> Any:
    device = device_of(data)
    return original(data) if device is None else original(data).to(device)
