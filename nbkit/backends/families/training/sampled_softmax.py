"""The sampled softmax loss and its gradient.

It is three batched matrix products and the work around them. The CPU has one kernel for all of it.
A GPU leaves the products to its BLAS, and has three kernels for the rest. No route waits for the
device.
"""

from __future__ import annotations

from collections.abc import Iterator
from ctypes import Structure, c_double, c_int64, c_void_p

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.cases import Inputs
from nbkit.backends.families.training.slots import Slots
from nbkit.backends.family import Answers
from nbkit.backends.library import Library
from nbkit.backends.operands import Batch, Contrast

LOGITS_ON_CPU, LOGITS_ON_ACCELERATOR = 2**18, 2**26  # held at once
RAREST = 1e-37  # a probability that float32 has lost must not make the loss infinite
SHORTEST = 1e-12  # F.normalize's floor under a vector's length


SoftmaxLossArgs = structure(
    "SoftmaxLossArgs",
    ("output pairs bias losses gradients units inverse_norms logits sums scratch", c_void_p),
    ("scratch_pitch threads count width group begin end", c_int64),
    ("temperature own_bias", c_double),
)


class SampledSoftmax(Slots):
    def softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None:
        """Each user must pick their item out of their group's. For pairs i and j of one group,

        logit[i, j] = cosine(user i, item j) / temperature + bias[j] (+ own_bias if i == j)
        losses[i] = -log softmax(logit[i])[i]

        and `gradients` are those of the batch's mean loss by each pair's two rows of `output`.
        """
        width, count = self._expect_batch(output, batch, 2), len(batch.samples)
        self._expect("the bias", contrast.bias, (count,))
        self._expect("losses", losses, (count,))
        self._expect("gradients", gradients, (count, 2, width))
        if contrast.group < 1 or not 0 <= contrast.pairs.start <= contrast.pairs.stop <= count:
            raise ValueError(f"cannot take groups of {contrast.group} from {contrast.pairs}")
        if library := self.library_for("softmax_loss"):
            launch = _launch_around_products if library.exports("unit_rows") else _launch_whole
            args = _arguments(library, output, batch, contrast, losses, gradients)
            launch(library, args, contrast, output)
        else:
            self._softmax_loss(output, batch, contrast, losses, gradients)

    def _softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None:
        count, heat = len(losses), 1 / contrast.temperature
        for pairs, size in _runs(contrast, output.device):
            units = output.index_select(0, batch.samples[pairs].T.flatten())
            inverse = (
                torch.linalg.vector_norm(units, dim=1).clamp_min_(SHORTEST).reciprocal_()[:, None]
            )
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


def _arguments(
    library: Library,
    output: Tensor,
    batch: Batch,
    contrast: Contrast,
    losses: Tensor,
    gradients: Tensor,
) -> Structure:
    p = library.address
    return SoftmaxLossArgs(
        output=p(output),
        pairs=p(batch.samples),
        bias=p(contrast.bias),
        losses=p(losses),
        gradients=p(gradients),
        count=len(losses),
        width=output.shape[1],
        temperature=contrast.temperature,
        own_bias=contrast.own_bias,
    )


def _launch_whole(library: Library, args: Structure, contrast: Contrast, output: Tensor) -> None:
    # At least what SoftmaxGroup takes: four matrices of the group's rows, and two strips.
    sizes = min(contrast.group, args.count), args.width
    rows, pitch = (-(-size // 16) * 16 + 16 for size in sizes)
    scratch = output.new_empty(torch.get_num_threads(), 4 * rows * pitch + 64 * (rows + pitch))
    args.scratch, (args.threads, args.scratch_pitch) = library.address(scratch), scratch.shape
    args.group, args.begin, args.end = contrast.group, contrast.pairs.start, contrast.pairs.stop
    library.call("nb_softmax_loss", args)


def _launch_around_products(
    library: Library, args: Structure, contrast: Contrast, output: Tensor
) -> None:
    for pairs, size in _runs(contrast, output.device):
        groups = (pairs.stop - pairs.start) // size
        units, sums = output.new_empty(2, 2, groups, size, args.width)
        inverse_norms = output.new_empty(2, groups, size)
        logits = output.new_empty(groups, size, size)
        args.group, args.begin, args.end = size, pairs.start, pairs.stop
        args.units, args.inverse_norms, args.logits, args.sums = map(
            library.address, (units, inverse_norms, logits, sums)
        )
        users, items = units
        library.call("nb_unit_rows", args)
        torch.bmm(users, items.mT, out=logits)
        library.call("nb_softmax_loss", args)
        torch.bmm(logits, items, out=sums[0])
        torch.bmm(logits.mT, users, out=sums[1])
        library.call("nb_unit_gradients", args)


def sampled_softmax_cases(
    backend: SampledSoftmax, inputs: Inputs, heads: int, width: int
) -> Answers:
    rng, count = inputs.rng, 90
    pairs, keys = inputs.integers(rng.integers(40, size=(count, 2))), backend.prefers_float_keys
    (batch,) = Batch.split(pairs, count, 40, float_keys=keys)
    table = inputs.floats(rng.normal(size=(40, width)))
    contrast = Contrast(inputs.floats(-rng.random(count)), -2, 0.25, 70, slice(0, count))
    losses, gradients = table.new_empty(count), table.new_empty(count, 2, width)
    backend.softmax_loss(table, batch, contrast, losses, gradients)
    yield "softmax_loss", losses
    backend.sum_slots(gradients.view(-1, width) * count, batch, table)
    yield "the softmax loss's gradient", table
