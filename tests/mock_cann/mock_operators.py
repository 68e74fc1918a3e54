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


def _repeat_interleave_backward(grad, tensor, repeats, dim=None):
    flat, axis = (tensor.flatten(), 0) if dim is None else (tensor, dim)
    sources = torch.arange(flat.shape[axis]).repeat_interleave(repeats)
    return torch.zeros_like(flat).index_add_(axis, sources, grad).view_as(tensor)


def _gather_backward(grad, sizes, dim, index, sparse_grad):
    return grad.new_zeros(sizes).scatter_add_(dim, index, grad)


def _logit_loss_backward(grad, logits, target, weight, pos_weight, reduction):
    positive = target if pos_weight is None else target * pos_weight
    slope = (positive + 1 - target) * logits.sigmoid() - positive
    if weight is not None:
        slope = slope * weight
    is_mean = reduction == 1
    return grad * slope / (logits.numel() if is_mean else 1)


ON_THE_CPU = {
    "matmul_backward": _matmul_backward,
    "npu_binary_cross_entropy_with_logits_backward": _logit_loss_backward,
    "npu_format_cast": lambda tensor, *_, **__: tensor.clone(),
    "npu_gather_backward": _gather_backward,
    "repeat_interleave_backward_tensor": _repeat_interleave_backward,
}
