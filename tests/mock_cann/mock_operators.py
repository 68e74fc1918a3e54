"""What the CPU cannot say about an operator on the NPU."""

import torch

MOST_BAGS = 8 * 20_000  # a core's offsets must fit on the chip, and some chips have 8 cores


class BadOnTheNpu(Exception):
    pass


def check_limits(name, args):
    """Limits of CANN's kernels that torch_npu does not check, from CANN's ops-nn and ops-math."""
    if name == "topk" and not args[0].is_floating_point():
        raise BadOnTheNpu("topk ranks integers on the AI CPU, far too slowly for a catalogue")
    if name in ("_embedding_bag", "_embedding_bag_forward_only"):
        table, indices, offsets = args[:3]
        if not (table.numel() and indices.numel()):
            raise BadOnTheNpu(f"{name} leaves its result unwritten when an input is empty")
        if len(offsets) > MOST_BAGS:
            raise BadOnTheNpu(f"{name} has more bags than fit on the chip")


def _matmul_backward(gradient, left, right, wanted):
    rows = left if left.dim() > 1 else left[None]
    columns = right if right.dim() > 1 else right[:, None]
    batch = torch.broadcast_shapes(rows.shape[:-2], columns.shape[:-2])
    gradient = gradient.reshape(*batch, rows.shape[-2], columns.shape[-1])
    return (
        (gradient @ columns.mT).sum_to_size(rows.shape).reshape(left.shape) if wanted[0] else None,
        (rows.mT @ gradient).sum_to_size(columns.shape).reshape(right.shape) if wanted[1] else None,
    )


# Operators that torch_npu calls, and that have no kernel on the CPU.
ON_THE_CPU = {
    "matmul_backward": _matmul_backward,
    "npu_format_cast": lambda tensor, *_, **__: tensor.clone(),
}
