"""Stands in for torch_npu, and refuses every operator that is not known to run on the NPU.

Importing it installs the device. If ASCEND_HOME_PATH names the stand-in CANN, then the model
there accepts only a stream that was read after the last torch operator.
"""

import contextlib
import itertools
import os
from pathlib import Path

import torch

from support import mock_device
from support.ascend_state import ModelState

# Sources: Ascend/op-plugin (op_plugin_functions.yaml, and each operator's file in ops/opapi) and
# Ascend/pytorch (npu_native_functions.yaml), as of August 2026. Look an operator up there before
# adding it: one that is missing, and some that are present, are silently computed on the host.
# A name stands for its in-place form too.
REGISTERED = """
    __lshift__ __rshift__ _embedding_bag _embedding_bag_forward_only _local_scalar_dense _softmax
    _to_copy abs add addcdiv addcmul addmm addmv all amax amin any arange argmax argmin baddbmm
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat clamp clamp_min clone constant_pad_nd
    copy cumsum div empty empty_like empty_strided eq equal exp fill flip floor fmod gather ge gt
    index index_add index_copy index_put index_select isnan le lerp linalg_vector_norm log lt
    masked_fill maximum mean minimum mm mul ne neg nonzero ones_like pow reciprocal
    repeat_interleave roll rsub scatter_add searchsorted sigmoid softplus sort sqrt stack sub sum
    topk where zero
"""
# Views, and what torch itself composes from registered operators.
COMPOSED = """
    _unsafe_view alias cummax detach diagonal expand full_like lift_fresh new_empty new_full
    new_ones new_zeros permute select select_backward slice split split_with_sizes squeeze t
    transpose unbind unsqueeze view zeros_like
"""
ON_THE_NPU = {name.rstrip("_") for name in (REGISTERED + COMPOSED).split()}
MOST_BAGS = 8 * 20_000  # a core's offsets must fit on the chip, and some chips have 8 cores


class NotOnTheNpu(RuntimeError):
    pass


def _objection(name, args, kwargs):
    if name not in ON_THE_NPU:
        return "is not known to run on the NPU"
    if kwargs.get("dtype") is torch.float64 and kwargs.get("device", device).type == "npu":
        return "would make float64, which the AI Cores lack"
    if name == "topk" and not args[0].is_floating_point():
        return "ranks integers on the AI CPU, far too slowly for a catalogue"
    if name.startswith("_embedding_bag"):
        table, indices, offsets = args[:3]
        if not (table.numel() and indices.numel()):
            return "leaves its result unwritten when an input is empty"
        if len(offsets) > MOST_BAGS:
            return "has more bags than fit on the chip"
    return None


def _police(operator, args, kwargs):
    _model.stream = None
    if objection := _objection(operator.overloadpacket.__name__.rstrip("_"), args, kwargs):
        raise NotOnTheNpu(f"{operator} {objection}")


class _Stream:
    @property
    def npu_stream(self):
        _model.stream = next(_handles)
        return _model.stream


_acl = Path(os.environ.get("ASCEND_HOME_PATH", "")) / "lib64/libascendcl.so"
_model = ModelState.of(_acl) if _acl.exists() else ModelState()
_handles = itertools.count(2**40)

device = mock_device.install("npu")
mock_device.hooks.append(_police)
torch.npu.device_count, torch.npu.current_device = lambda: 1, lambda: 0
torch.npu.get_device_name = lambda device=None: "Ascend910B4"
torch.npu.device = lambda device: contextlib.nullcontext()
torch.npu.current_stream = lambda device=None: _Stream()
torch.npu.synchronize = lambda device=None: None
