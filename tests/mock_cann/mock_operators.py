"""Operators that torch_npu calls, and for which the CPU has no kernel to fill in the values."""

import torch


def _matmul_backward(gradient, left, right, wanted):
    rows = left if left.dim() > 1 else left[None]
    columns = right if right.dim() > 1 else right[:, None]
    batch = torch.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    gradient = gradient.reshape(*batch, rows.shape[-2], columns.shape[-1])
    return (
        (gradient @ columns.mT).sum_to_size(rows.shape).reshape(left.shape) if wanted[0] else None,
        (rows.mT @ gradient).sum_to_size(columns.shape).reshape(right.shape) if wanted[1] else None,
    )


ON_THE_CPU = {
    "matmul_backward": _matmul_backward,
    "npu_format_cast": lambda tensor, *_, **__: tensor.clone(),
}
