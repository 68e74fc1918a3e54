"""Real torch_npu takes each operator, with its own dispatch and checks, over a CANN that computes
nothing. Then the CPU computes the same operator into the same memory."""

import contextlib
import ctypes
import os
import threading
import warnings
import zlib
from collections import Counter

import mock_operators
import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from support.ascend_state import ModelState
from support.npu_operators import COMPILED_ON_CANN_8, check_limits

CPU = torch.device("cpu")
copies = Counter()  # "uploads" and "downloads" of tensors, and "reads" of one number
compiled = Counter()  # the operators that go through CANN's operator compiler, now or on CANN 8


class SentToTheHost(Warning):
    """Raised, unless MOCK_CANN_HOST is `warn`. No code that expects a RuntimeError catches it."""


class Watch(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("is_on", "reads", "most_bytes", "compiled")
    )


_cann = ctypes.CDLL("libascendcl.so")
_cann.mock_watch.restype = ctypes.POINTER(Watch)
_model = ModelState.of("libascendcl.so")

# These compute nothing, so torch_npu's own result stands, as that of a view does.
_NO_VALUES = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize_", "set_"),
    *("_has_compatible_shallow_copy_type", "_pin_memory", "_unsafe_view", "is_pinned"),
    *("get_npu_format", "get_storage_size", "record_stream"),
}
_TRANSFERS = {"_to_copy", "copy_", "_local_scalar_dense"}


def on_npu(value):
    device = value.device if isinstance(value, torch.Tensor) else value
    return isinstance(device, torch.device) and device.type == "npu"


def on_cpu(value):
    """For a tensor on the NPU, a CPU tensor that shares its memory."""
    if not on_npu(value):
        return value
    if isinstance(value, torch.device):
        return CPU
    if _is_sparse(value):
        return value.cpu()  # a copy, so it serves only as an input
    memory = value.untyped_storage()
    shared = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), CPU, memory.nbytes())
    twin = torch.empty(0, dtype=value.dtype, device=CPU)
    return twin.set_(shared, value.storage_offset(), value.shape, value.stride())


class Values(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or the first operator would import torch._dynamo, which takes seconds

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        leaves = tree_leaves((args, kwargs))
        if not any(map(on_npu, leaves)):
            return operator(*args, **kwargs)
        _model.stream = None
        if key := _kernel_made_of_operators(operator):
            with self:
                return operator._op_dk(key, *args, **kwargs)
        has_no_values = name in _NO_VALUES or operator.is_view
        writes_sparse = _is_sparse(leaves[0]) and (name in _TRANSFERS or name.endswith("_"))
        if has_no_values or writes_sparse or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)

        check_limits(name, args)
        with _random_numbers_for(operator, leaves):
            theirs = _run_torch_npu(operator, name, args, kwargs)
            values = _run_cpu(operator, name, args, kwargs)
        if all(result.alias_info for result in operator._schema.returns):
            return theirs  # the CPU has written into the arguments
        device = kwargs.get("device") or next(leaf.device for leaf in leaves if on_npu(leaf))
        return _filled(theirs, values, device)


def _kernel_made_of_operators(operator):
    """Such a kernel runs under `Values`, like any other caller of operators."""
    has = operator.has_kernel_for_dispatch_key
    if operator.namespace not in ("aten", "npu"):
        keys = DispatchKey.PrivateUse1, DispatchKey.CompositeExplicitAutograd
        return next(filter(has, (*keys, DispatchKey.CompositeImplicitAutograd)), None)
    if has(DispatchKey.CompositeImplicitAutograd) and not has(DispatchKey.PrivateUse1):
        return DispatchKey.CompositeImplicitAutograd
    return None


def _is_sparse(value):
    return isinstance(value, torch.Tensor) and value.layout != torch.strided


@contextlib.contextmanager
def _random_numbers_for(operator, leaves):
    """The NPU's generator decides them, and the CPU's is left as it was."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        yield
        return
    given = (leaf for leaf in leaves if isinstance(leaf, torch.Generator))
    generator = next(given, None) or torch.npu.default_generators[torch.npu.current_device()]
    with torch.random.fork_rng(devices=[], device_type="npu"):
        torch.default_generator.manual_seed(zlib.crc32(generator.get_state().numpy()))
        yield


def _run_torch_npu(operator, name, args, kwargs):
    """Its result, with no values. None if it failed on values that it read, which are not real."""
    watch = _cann.mock_watch().contents
    watch.is_on, watch.reads, watch.most_bytes, watch.compiled = 1, 0, 0, 0
    try:
        result = operator(*args, **kwargs)
    except (RuntimeError, IndexError) as failure:
        if not watch.reads or name in _TRANSFERS or isinstance(failure, NotImplementedError):
            raise
        result = kwargs.get("out", args[0]) if operator._schema.is_mutable else None
    finally:
        watch.is_on = 0
    if watch.compiled or name in COMPILED_ON_CANN_8:
        compiled[name] += 1
    if name in _TRANSFERS:
        _count_transfer(args[1] if name == "copy_" else args[0], result)
    elif watch.most_bytes > 8:  # more than one number, such as a size
        complaint = SentToTheHost(f"torch_npu copies the operands of {operator} to the host")
        if os.environ.get("MOCK_CANN_HOST") != "warn":
            raise complaint
        warnings.warn(complaint, stacklevel=4)
    return result


def _count_transfer(source, result):
    if not isinstance(result, torch.Tensor):
        copies["reads"] += 1
    elif on_npu(source) != on_npu(result):
        copies["uploads" if on_npu(result) else "downloads"] += 1


def _run_cpu(operator, name, args, kwargs):
    kwargs = {key: None if key == "generator" else value for key, value in kwargs.items()}
    args, kwargs = tree_map(on_cpu, (args, kwargs))
    return mock_operators.ON_THE_CPU.get(name, operator)(*args, **kwargs)


def _filled(theirs, values, device):
    """torch_npu decides a result's dtype and strides, and the CPU its shape."""
    if isinstance(values, (tuple, list)):
        pairs = zip(theirs or [None] * len(values), values)
        return type(values)([_filled(*pair, device) for pair in pairs])
    if not isinstance(values, torch.Tensor):
        return values
    if _is_sparse(values):
        return values.to(device)
    if theirs is None:
        theirs = torch.empty(values.shape, dtype=values.dtype, device=device)
    elif theirs.shape != values.shape:
        theirs = theirs.new_empty(values.shape)
    on_cpu(theirs).copy_(values)
    return theirs


def _announce_to_the_model(read_stream):
    """The model of Ascend C accepts only a stream that was read after the last operator."""

    def npu_stream(stream):
        _model.stream = handle = read_stream(stream)
        return handle

    return property(npu_stream)


def _under_values(function):
    def run(*args, **kwargs):
        with Values():
            return function(*args, **kwargs)

    return run


def install():
    # A new thread starts with no mode, and torch turns all modes off to print a tensor.
    threading.Thread._bootstrap_inner = _under_values(threading.Thread._bootstrap_inner)
    torch._tensor_str._str_intern = _under_values(torch._tensor_str._str_intern)
    torch.npu.Stream.npu_stream = _announce_to_the_model(torch.npu.Stream.npu_stream.__get__)
    torch._C._push_on_torch_dispatch_stack(Values())
