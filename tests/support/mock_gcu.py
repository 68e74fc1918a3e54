"""Stands in for torch_gcu. The folder `tests` must be on the path.

torch_gcu keeps an int64 tensor in 32 bits (torch_gcu/csrc/gcu/gcu_hardware.h), and computes an
operator that it lacks on the host, with no warning (codegen/gcu_native_functions.yaml).
"""

import torch

from support import mock_device

LACKING = ("_embedding_bag", "searchsorted")
sent_to_the_host = []


def _with_narrow_integers(operator, args, result):
    if operator.overloadpacket.__name__.startswith(LACKING):
        sent_to_the_host.append(str(operator))
    is_cast = operator is torch.ops.aten.view.dtype
    if is_cast and (args[0].dtype, result.dtype) == (torch.int32, torch.int64):
        # The view counts its start and its strides in elements that are really four bytes wide.
        return args[0].as_strided(result.shape, result.stride(), result.storage_offset()).long()
    for tensor in result if isinstance(result, (list, tuple)) else [result]:
        is_wide = isinstance(tensor, torch.Tensor) and tensor.dtype is torch.int64
        if is_wide and not operator.is_view and not torch.equal(tensor, tensor.int().long()):
            tensor.copy_(tensor.int())
    return result


device = mock_device.install("gcu")
mock_device.quirks.append(_with_narrow_integers)
