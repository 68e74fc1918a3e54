"""Stands in for torch_npu, and refuses every operator that is not known to run on the NPU.

It starts far sooner than the real one in tests/npu, and needs no download. Importing it installs
the device. If ASCEND_HOME_PATH names the stand-in CANN, then the model there accepts only a
stream that was read after the last torch operator.
"""

import contextlib
import itertools
import os
import re
from pathlib import Path

import torch

from support import mock_device
from support.ascend_state import ModelState
from support.npu_operators import COMPOSED, REGISTERED, NotOnTheNpu, check_limits

ON_THE_NPU = {name.rstrip("_") for name in (REGISTERED + COMPOSED).split()}
# torch_npu holds sparse tensors, and has no product of them.
ON_SPARSE_TENSORS = {
    *("_indices", "_nnz", "_to_copy", "_values", "col_indices", "crow_indices", "dense_dim"),
    *("detach", "indices", "is_coalesced", "sparse_dim", "values"),
    *("_coalesce", "add", "clone", "sparse_mask"),  # for sparse gradients
}


def _police(operator, args, kwargs):
    _model.stream = None
    name = operator.overloadpacket.__name__.rstrip("_")
    if any(isinstance(arg, mock_device.SparseOnCard) for arg in args):
        if name not in ON_SPARSE_TENSORS:
            raise NotImplementedError(f"Could not run {operator} on the NPU's sparse tensors")
    elif name not in ON_THE_NPU and not re.match(r"_?sparse_\w+_tensor", name):
        raise NotOnTheNpu(f"{operator} is not known to run on the NPU")
    if kwargs.get("dtype") is torch.float64 and kwargs.get("device", device).type == "npu":
        raise NotOnTheNpu(f"{operator} would make float64, which the AI Cores lack")
    check_limits(name, args)


class _LazyOnCard(torch.nn.UninitializedParameter, mock_device.OnCard):
    cls_to_become = mock_device.OnCard


def _apply(module, *args, _original=torch.nn.Module._apply, **options):
    """torch moves a parameter to this device by making a new one, which would not be lazy."""
    own = module._parameters
    lazy = [name for name in own if torch.nn.parameter.is_lazy(own[name])]
    _original(module, *args, **options)
    for name in lazy:
        if isinstance(own[name], mock_device.OnCard):
            own[name].__class__ = _LazyOnCard
    return module


class _Stream:
    @property
    def npu_stream(self):
        _model.stream = next(_handles)
        return _model.stream


_acl = Path(os.environ.get("ASCEND_HOME_PATH", "")) / "lib64/libascendcl.so"
_model = ModelState.of(_acl) if _acl.exists() else ModelState()
_handles = itertools.count(2**40)

device = mock_device.install("npu", sparse=True)
mock_device.hooks.append(_police)
torch.nn.Module._apply = _apply
# torch.tensor([x, y]) reads each number with Python's dispatch turned off.
_read, _library = torch.ops.aten._local_scalar_dense.default, torch.library.Library("aten", "IMPL")
_library.impl(_read, lambda number: mock_device.compute(_read, number), "PrivateUse1")
torch.npu.device_count, torch.npu.current_device = lambda: 1, lambda: 0
torch.npu.get_device_name = lambda device=None: "Ascend910B4"
torch.npu.device = lambda device: contextlib.nullcontext()
torch.npu.current_stream = lambda device=None: _Stream()
torch.npu.synchronize = lambda device=None: None
