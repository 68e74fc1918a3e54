"""A strict accelerator for machines that have none: after `install("npu")`, `x.to("npu")` works.

Its tensors keep their values in CPU tensors. Like a real device, it refuses to mix them with the
CPU's and has no .numpy(). torch has room for one such device in a process and cannot remove it,
so use it in a subprocess. tests/mock_cuda makes two of them named "cuda". This file imports
only torch, so it can be copied anywhere.
"""

import contextlib
import copy
import numbers
from collections import Counter

import torch
from torch.utils import backend_registration

aten = torch.ops.aten
AVAILABLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")

copies = Counter()  # "uploads" and "downloads" of tensors, and "reads" of one number
hooks = []  # each is called as hook(operator, args, kwargs) before an operator, and may raise
quirks = []  # each is called as quirk(operator, plain args, result) and returns the device's result
waiting_is_refused = False  # as under torch.cuda.set_sync_debug_mode("error")

_CPU = torch.device("cpu")
_device = None
_has_sparse_tensors = False
_libraries = []  # torch drops a registration along with its library

# Real devices take the indices of x[indices] from the host too.
_INDEXERS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step),
)


class OnCard(torch.Tensor):
    """`kept` is the CPU tensor that holds the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, kept, device=None):
        if kept.layout is not torch.strided:
            return SparseOnCard(kept, device)
        layout = {"strides": kept.stride(), "storage_offset": kept.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, kept.shape, dtype=kept.dtype, device=device or _device, **layout
        )
        self.kept = kept
        # torch applies these two lazily, before it reaches this class.
        torch._C._set_conj(self, kept.is_conj())
        torch._C._set_neg(self, kept.is_neg())
        return self

    @property
    def data(self):
        return torch._C.TensorBase.data.__get__(self)

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.kept = other.kept

    def data_ptr(self):
        return self.kept.data_ptr()

    def new_tensor(self, data, *, dtype=None, device=None, **options):
        return torch.tensor(
            data, dtype=dtype or self.dtype, device=device or self.device, **options
        )

    def record_stream(self, stream):
        pass

    def tolist(self):
        _count("downloads")
        return self.kept.tolist()

    def __repr__(self):
        return f"{self.kept!r} on {self.device}"

    def __format__(self, spec):
        return format(self.kept, spec)

    def __reduce_ex__(self, protocol):
        is_parameter = isinstance(self, torch.nn.Parameter)
        return _restored, (self.kept, self.device, self.requires_grad, is_parameter)

    def __deepcopy__(self, memo):
        restore, parts = self.__reduce_ex__(None)
        return restore(*copy.deepcopy(parts, memo))

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **(kwargs or {}))


class SparseOnCard(OnCard):
    """torch reaches inside a sparse tensor, so this is a real one that names another device."""

    def __new__(cls, kept, device=None):
        if not _has_sparse_tensors:
            raise NotImplementedError(f"{_device} has no {kept.layout} tensors")
        self = cls._make_subclass(cls, kept, dispatch_device=True)
        self.kept, self.place = kept, device or _device
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if operator is torch.ops.prim.device.default:
            return args[0].place
        return compute(operator, *args, **(kwargs or {}))


def _restored(kept, device, requires_grad, is_parameter):
    if is_parameter:
        return torch.nn.Parameter(OnCard(kept, device), requires_grad)
    return OnCard(kept, device).requires_grad_(requires_grad)


if hasattr(torch.serialization, "add_safe_globals"):  # so that torch.load reads checkpoints
    torch.serialization.add_safe_globals([_restored])


def compute(operator, /, *args, **kwargs):
    for hook in hooks:
        hook(operator, args, kwargs)
    given = []

    def unwrap(tensor):
        given.append(tensor)
        return getattr(tensor, "kept", tensor)

    plain_args = _each_tensor(unwrap, args)
    plain_kwargs = {name: _each_tensor(unwrap, value) for name, value in kwargs.items()}
    _police(operator, args, given)
    device = kwargs.get("device") or next(
        (t.device for t in given if isinstance(t, OnCard)), _device
    )
    if device != _CPU and device.index is None:
        device = torch.device(
            device.type, torch.cuda.current_device() if device.type == "cuda" else 0
        )
    if "device" in kwargs:
        plain_kwargs["device"] = _CPU
    with torch._C._DisableAutocast():  # the CPU's autocast is none of this device's business
        result = operator(*plain_args, **plain_kwargs)
    if device == _CPU:
        if operator is aten._to_copy.default:
            _count("downloads")
        return result
    for quirk in quirks:
        result = quirk(operator, plain_args, result)
    if not operator._schema.is_mutable:
        return _each_tensor(lambda kept: OnCard(kept, device), result)
    originals = {id(getattr(tensor, "kept", tensor)): tensor for tensor in given}
    return _each_tensor(lambda kept: _written(originals.get(id(kept)), kept, device), result)


def _count(kind):
    if waiting_is_refused and kind != "uploads":
        raise RuntimeError("called a synchronizing CUDA operation")
    copies[kind] += 1


def _police(operator, args, given):
    on_host = [tensor for tensor in given if not isinstance(tensor, OnCard)]
    if operator is aten._local_scalar_dense.default:
        _count("reads")
    elif operator is aten.copy_.default:
        if on_host:
            _count("uploads" if isinstance(args[0], OnCard) else "downloads")
    elif len(on_host) < len(given):
        if len(devices := {t.device for t in given if isinstance(t, OnCard)}) > 1:
            raise RuntimeError(f"{operator} got tensors of two devices, {devices}")
        indexes = operator.overloadpacket in _INDEXERS and isinstance(args[0], OnCard)
        for tensor in on_host:
            if indexes and any(tensor is index for index in args[1]):
                _count("uploads")
            elif tensor.dim():
                raise RuntimeError(f"{operator} got tensors of two devices, {_device} and cpu")


def _written(original, kept, device):
    """What an in-place operator returns. Some of those, like resize_, change the shape."""
    if original is None:
        return OnCard(kept, device)
    if kept.layout is not torch.strided:
        return original
    if (original.shape, original.stride()) != (kept.shape, kept.stride()):
        original.data = OnCard(kept, original.device)
    return original


def _each_tensor(change, value):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return type(value)([_each_tensor(change, part) for part in value])
    return value


@contextlib.contextmanager
def watching(hook):
    hooks.append(hook)
    try:
        yield
    finally:
        hooks.remove(hook)


def install(name, *, sparse=False):
    """Make `name` a device, and return it. Add what else it should have to `torch.<name>`.

    It has torch's sparse tensors only with `sparse`, because nbkit must do without them.
    """
    global _device, _has_sparse_tensors
    _has_sparse_tensors = sparse
    if _device is None:
        backend_registration._setup_privateuseone_for_python_backend(name)
        _device = torch.device(name, 0)
        library = torch.library.Library("aten", "IMPL")
        _libraries.append(library)
        _register_operators(library, "PrivateUse1")
        _register_autocast(library, getattr(torch, name))
        getattr(torch, name).get_device_name = lambda device=None: "Mock"
        # A backward thread for the device can abort Python as it exits.
        torch.autograd.set_multithreading_enabled(False)
    assert _device.type == name, f"this process already has {_device}"
    return _device


def install_as_cuda():
    """For tests/mock_cuda, once torch can name such a device. `install("cuda")` then returns it."""
    global _device
    _device = torch.device("cuda", 0)
    _libraries.append(torch.library.Library("aten", "IMPL"))
    _register_operators(_libraries[-1], "CUDA")
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    # These two make their result in C++ with Python's dispatch turned off.
    for name in ("tensor", "as_tensor"):
        setattr(torch, name, _by_way_of_the_host(getattr(torch, name)))
    # So does x[[0, 1]], of its list.
    OnCard.__getitem__ = lambda x, key: torch.Tensor.__getitem__(x, _without_lists(key))
    OnCard.__setitem__ = lambda x, key, to: torch.Tensor.__setitem__(x, _without_lists(key), to)


def _without_lists(key):
    if isinstance(key, tuple):
        return tuple(map(_without_lists, key))
    if isinstance(key, (list, range)) and all(isinstance(n, numbers.Integral) for n in key):
        return torch.tensor(key, dtype=None if key else torch.int64, device="cpu")
    return key


def _by_way_of_the_host(make):
    def made(data, *args, device=None, **options):
        if device is None and torch.empty(0).is_cuda:  # under a default device
            device = "cuda"
        if device is None or isinstance(data, torch.Tensor):
            return make(data, *args, device=device, **options)
        wanted = options.pop("requires_grad", False)
        return make(data, *args, device="cpu", **options).to(device).requires_grad_(wanted)

    return made


def _register_operators(library, key):
    for factory in _FACTORIES:
        library.impl(factory, lambda *a, _f=factory, **k: compute(_f, *a, **k), key)
    library.impl("_copy_from", lambda src, dst, *_: compute(aten.copy_.default, dst, src), key)
    # Off the CPU, torch's recurrent layers expect these of the device.
    library.impl("_thnn_fused_lstm_cell", _lstm_step, f"Autograd{key}")
    library.impl("_thnn_fused_gru_cell", _gru_step, f"Autograd{key}")


def _register_autocast(library, module):
    """Under torch.autocast, matrix products run in the lower precision."""
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    others = torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _libraries.append(others)

    def lowered(product):
        def run(*args, **kwargs):
            dtype = torch.get_autocast_dtype(_device.type)
            with torch.autocast(_device.type, enabled=False):
                cast = _each_tensor(lambda t: t.to(dtype) if t.dtype is torch.float32 else t, args)
                return product(*cast, **kwargs)

        return run

    for name in ("mm", "bmm", "addmm", "matmul", "linear"):
        library.impl(name, lowered(getattr(aten, name).default), "AutocastPrivateUse1")


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def _lstm_step(from_input, from_state, memory, input_bias=None, state_bias=None):
    total = _biased(from_input, input_bias) + _biased(from_state, state_bias)
    admit, keep, candidate, show = total.chunk(4, dim=1)
    memory = torch.addcmul(keep.sigmoid() * memory, admit.sigmoid(), candidate.tanh())
    return show.sigmoid() * memory.tanh(), memory, total


def _gru_step(from_input, from_state, state, input_bias=None, state_bias=None):
    a = _biased(from_input, input_bias).chunk(3, dim=1)
    b = _biased(from_state, state_bias).chunk(3, dim=1)
    reset, keep = (torch.sigmoid(a[gate] + b[gate]) for gate in (0, 1))
    return torch.lerp(torch.tanh(a[2] + reset * b[2]), state, keep), from_input
