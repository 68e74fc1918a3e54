"""What the primitives take besides tensors. Each is valid by construction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from nbkit.csr import MOST_NODES, Csr

BETAS = (0.9, 0.999)  # torch.optim.Adam's defaults; csrc/formulas.h has them too
EPS = 1e-8


class Masks(NamedTuple):
    """One int32 a row, nonzero for live. None means that every row is live."""

    x: Tensor | None = None  # other rows of x count as zero, whatever they hold
    z: Tensor | None = None  # the same for z
    out: Tensor | None = None  # other rows of out are left as they are


NO_MASKS = Masks()


@dataclass(frozen=True)
class Adam:
    """Step number `step` (from 1) of Adam. Row r's gradient gains decay * uses[r] * its value."""

    mean: Tensor
    variance: Tensor
    uses: Tensor
    decay: float
    lr: float
    step: int

    @property
    def step_size(self) -> float:
        return self.lr / (1 - BETAS[0] ** self.step)

    @property
    def variance_scale(self) -> float:
        return float((1 - BETAS[1] ** self.step) ** -0.5)


@dataclass(frozen=True)
class Batch:
    """(user, positive, negative) or (user, item) rows of a table of `nodes`. Made by `split`."""

    samples: Tensor  # [count, 3] or [count, 2]; each entry is a slot
    order: Tensor  # the stable argsort of the flattened samples
    nodes: int

    @classmethod
    def split(
        cls, samples: Tensor, size: int, nodes: int, trusted: bool = False, float_keys: bool = False
    ) -> list[Batch]:
        """Cut `samples` into batches, sorting all of them in one call.

        Checking the range waits for the device, so the sampler's own samples come as `trusted`.
        `float_keys` is for a device that sorts floats much faster than integers.
        """
        if samples.dtype != torch.int32 or samples.dim() != 2 or samples.shape[1] not in (2, 3):
            raise ValueError("samples must be an int32 tensor of shape [count, 3] or [count, 2]")
        if not 0 < 3 * size <= MOST_NODES:
            raise ValueError(f"a batch holds 1 to {MOST_NODES // 3:,} samples, not {size:,}")
        if not trusted and bool(((samples < 0) | (samples >= nodes)).any()):
            raise ValueError(f"samples must name rows 0 to {nodes - 1}")
        samples = samples.contiguous()
        keys = samples.view(-1)
        if float_keys and nodes <= 2**24:
            keys = keys.float()
        groups = in_rows_of(keys, samples.shape[1] * size)
        orders = [order for group in groups for order in group.argsort(dim=1, stable=True).int()]
        return [cls(part, order, nodes) for part, order in zip(samples.split(size), orders)]


class Contrast(NamedTuple):
    """How the sampled softmax loss compares a batch's pairs."""

    bias: Tensor  # added to every logit of each pair's item
    own_bias: float  # added to the logit of a user's own item as well
    temperature: float
    group: int  # pairs that are each other's negatives; the last group may be short
    pairs: slice  # of the batch: those to compute, from the start of a group


class Population:
    """Who can be sampled: the users of `seen` who have an item and lack one.

    The sampler draws an entry of `users`. With `by_interaction`, a user has one for each item.
    """

    def __init__(self, seen: Csr, by_interaction: bool = False) -> None:
        if seen.rows + seen.cols > MOST_NODES:
            raise ValueError(f"users and items together must be at most {MOST_NODES:,}")
        self.seen = seen
        self.users = ((seen.degrees > 0) & (seen.degrees < seen.cols)).nonzero()[:, 0].int()
        if len(self.users) == 0:
            raise ValueError("no user both has an item and lacks one")
        if by_interaction:
            degrees = seen.degrees[self.users]
            if int(degrees.sum()) > MOST_NODES:
                raise ValueError(f"sampling by interaction takes at most {MOST_NODES:,} pairs")
            self.users = self.users.repeat_interleave(degrees)


def in_rows_of(values: Tensor, size: int) -> list[Tensor]:
    """A matrix of the whole batches and one of the short last batch, where there are any."""
    whole = len(values) // size * size
    return [part for part in (values[:whole].view(-1, size), values[None, whole:]) if part.numel()]


def expect_searchable(seen: Csr) -> None:
    if not seen.columns_rise:
        raise ValueError("a renumbered graph cannot be searched for seen items")
