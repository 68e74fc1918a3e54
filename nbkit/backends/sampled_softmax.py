"""`Backend.softmax_loss` in plain torch: three batched products, and no wait for the device."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from nbkit.backends.operands import Batch, Contrast

LOGITS_ON_CPU, LOGITS_ON_ACCELERATOR = 2**18, 2**26  # held at once
RAREST = 1e-37  # a probability that float32 has lost must not make the loss infinite
SHORTEST = 1e-12  # F.normalize's floor under a vector's length


def softmax_loss(
    output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
) -> None:
    count, heat = len(losses), 1 / contrast.temperature
    for pairs, size in _runs(contrast, output.device):
        units = output.index_select(0, batch.samples[pairs].T.flatten())
        inverse = torch.linalg.vector_norm(units, dim=1).clamp_min_(SHORTEST).reciprocal_()[:, None]
        sums = torch.empty_like(units.mul_(inverse))
        users, items = units.view(2, -1, size, units.shape[1])
        user_sums, item_sums = sums.view(2, *users.shape)
        logits = units.new_empty(len(users), size, size)
        torch.baddbmm(
            contrast.bias[pairs].view(-1, 1, size), users, items.mT, alpha=heat, out=logits
        )
        logits.diagonal(0, 1, 2).add_(contrast.own_bias)
        chances = logits.softmax(2)
        own = chances.diagonal(0, 1, 2)
        losses[pairs] = -own.clamp_min(RAREST).log_().flatten()
        own.sub_(1)
        torch.bmm(chances, items, out=user_sums)
        torch.bmm(chances.mT, users, out=item_sums)
        # Back through the normalisation: what would only stretch the unit vector is taken away.
        sums.addcmul_(units, (sums * units).sum(1, keepdim=True), value=-1)
        sums *= inverse.mul_(heat / count)
        gradients[pairs] = sums.view(2, -1, sums.shape[1]).transpose(0, 1)


def _runs(contrast: Contrast, device: torch.device) -> Iterator[tuple[slice, int]]:
    """The pairs, as runs of groups of one size."""
    size, start, stop = contrast.group, contrast.pairs.start, contrast.pairs.stop
    most = LOGITS_ON_CPU if device.type == "cpu" else LOGITS_ON_ACCELERATOR
    at_once, whole = max(most // size**2, 1) * size, stop - (stop - start) % size
    for at in range(start, whole, at_once):
        yield slice(at, min(at + at_once, whole)), size
    if whole < stop:
        yield slice(whole, stop), stop - whole
