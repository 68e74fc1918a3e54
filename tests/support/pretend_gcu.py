"""Stands in for torch_gcu: a device whose tensors keep their values in CPU tensors.

Like a real one, it refuses to mix its tensors with the CPU's, and has no .numpy().
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, kept):
        layout = {"strides": kept.stride(), "storage_offset": kept.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, kept.shape, dtype=kept.dtype, device="gcu:0", **layout
        )
        self.kept = kept
        return self

    def data_ptr(self):
        return self.kept.data_ptr()

    def tolist(self):
        return self.kept.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **(kwargs or {}))


def compute(operator, *args, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if operator is not aten.copy_.default and len({t.device for t in tensors if t.dim()}) > 1:
        raise RuntimeError(f"{operator} got tensors of two devices")
    leaves = torch.device(kwargs.get("device") or "gcu").type == "cpu"
    plain_args, plain_kwargs = tree_map_only(OnCard, lambda t: t.kept, (args, kwargs))
    if "device" in kwargs:
        plain_kwargs["device"] = torch.device("cpu")
    result = operator(*plain_args, **plain_kwargs)
    originals = {id(getattr(tensor, "kept", tensor)): tensor for tensor in tensors}
    if leaves:
        return result
    return tree_map_only(torch.Tensor, lambda t: originals.get(id(t), OnCard(t)), result)


_setup_privateuseone_for_python_backend("gcu")
torch.gcu.device_count, torch.gcu.current_device = lambda: 1, lambda: 0
_library = torch.library.Library("aten", "IMPL")
for _factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.start_step,
    aten.arange.start,
    aten.arange.default,
):
    _library.impl(_factory, lambda *a, _f=_factory, **k: compute(_f, *a, **k), "PrivateUse1")
_library.impl(
    "_copy_from", lambda src, dst, *_: compute(aten.copy_.default, dst, src), "PrivateUse1"
)
