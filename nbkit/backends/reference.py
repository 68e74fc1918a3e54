"""The training primitives in plain torch: the fallback, and what a fresh library must match."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends.contract import Backend, Masks
from nbkit.backends.operands import BETAS, EPS, Adam, Batch, Population
from nbkit.csr import Csr

_RANKED_AT_ONCE = 2**21  # scores; each needs several 64-bit temporaries
_LOW = 2**32 - 1


class Reference(Backend):
    name = "reference"

    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None:
        if out.numel() == 0:
            return
        total = self._product(graph, _where(masks.x, x, 0.0))
        if z is not None:
            total += _where(masks.z, z, 0.0)
        self._finish(total, out, masks, adam)

    def _product(self, graph: Csr, x: Tensor) -> Tensor:
        """A weighted embedding bag is a CSR product that never holds an edges-by-width tensor."""
        return F.embedding_bag(
            graph.columns,
            x,
            graph.offsets,
            mode="sum",
            per_sample_weights=graph.weights,
            include_last_offset=True,
        )

    def _finish(self, total: Tensor, out: Tensor, masks: Masks, adam: Adam | None) -> None:
        if adam:
            total.addcmul_(adam.uses[:, None] * adam.decay, out)
            mean = adam.mean.lerp(total, 1 - BETAS[0])
            variance = (adam.variance * BETAS[1]).addcmul_(total, total, value=1 - BETAS[1])
            adam.mean.copy_(_where(masks.out, mean, adam.mean))
            adam.variance.copy_(_where(masks.out, variance, adam.variance))
            spread = variance.sqrt_().mul_(adam.variance_scale).add_(EPS)
            total = out.addcdiv(mean, spread, value=-adam.step_size)
        out.copy_(_where(masks.out, total, out))

    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        user, positive, negative = output[batch.triples].unbind(1)
        margin[:] = scale * (user * (negative - positive)).sum(1)
        squares[:] = table[batch.triples].square().sum((1, 2))

    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        user, positive, negative = output[batch.triples].unbind(1)
        pulls = torch.stack([negative - positive, -user, user], 1)
        pulls = (pulls * (scale * margin.sigmoid())[:, None, None]).flatten(0, 1)
        self._set_sums(out, batch, pulls)

    def _set_sums(self, out: Tensor, batch: Batch, pulls: Tensor) -> None:
        """Each of the batch's rows becomes the sum of the `pulls` of its slots."""
        rows = batch.triples.flatten().long()
        out.index_fill_(0, rows, 0.0)
        # Each of these two adds in a fixed order on one kind of device only.
        if out.is_cuda:
            out.index_put_((rows,), pulls, accumulate=True)
        else:
            out.index_add_(0, rows, pulls)

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        seen = population.seen
        key = _mix(torch.tensor(_signed(seed), device=self.device))
        n = 3 * torch.arange(first, first + count, device=self.device)
        user = population.users[_draw(key, n, len(population.users))].long()
        begin, degree = seen.offsets[user], seen.degrees[user]
        positive = seen.columns[begin + _draw(key, n + 1, degree)]
        rank = _draw(key, n + 2, seen.cols - degree)
        # Count the user's items below the rank-th missing one, a binary digit at a time.
        below = torch.zeros_like(rank)
        for digit in reversed(range(seen.cols.bit_length())):
            tried = torch.minimum(below + 2**digit, degree)
            fits = seen.columns[begin + tried - 1] - (tried - 1) <= rank
            below = torch.where(fits, tried, below)
        return torch.stack([user, seen.rows + positive, seen.rows + rank + below], 1).int()

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        best = torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        size = max(1, _RANKED_AT_ONCE // seen.cols)
        columns = torch.arange(seen.cols, device=self.device)
        for part, who, into in zip(scores.split(size), users.long().split(size), best.split(size)):
            # torch.topk breaks ties as it likes, so score and column are ranked as one integer.
            bits = (part + 0.0).view(torch.int32)
            keys = torch.where(bits < 0, bits ^ (2**31 - 1), bits).long() * 2**32 + (_LOW - columns)
            never = torch.iinfo(torch.int64).min
            keys.masked_fill_(~(part > -torch.inf), never)
            keys[entries(seen, who)] = never
            top = keys.topk(min(k, seen.cols))
            into[:, : seen.cols] = top.indices.masked_fill(top.values == never, -1)
        return best


def _where(mask: Tensor | None, live: Tensor, other: Tensor | float) -> Tensor:
    return live if mask is None else torch.where(mask[:, None] != 0, live, other)


def entries(graph: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """(i, column) for every entry of row rows[i]."""
    end = graph.offsets[rows + 1]
    so_far = (end - graph.offsets[rows]).cumsum(0)
    places = torch.arange(int(so_far[-1]), device=rows.device)
    i = torch.searchsorted(so_far, places, right=True)  # torch_npu 2.1 lacks repeat_interleave
    return i, graph.columns[places + (end - so_far)[i]].long()


# csrc/formulas.h in signed arithmetic, which wraps to the same bits.


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _shift(x: Tensor, by: int) -> Tensor:
    return (x >> by) & ((1 << (64 - by)) - 1)


def _mix(x: Tensor) -> Tensor:
    x = (x ^ _shift(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shift(x, 27)) * _signed(0x94D049BB133111EB)
    return x ^ _shift(x, 31)


def _draw(key: Tensor, n: Tensor, bound: Tensor | int) -> Tensor:
    bits = _mix(key + (n + 1) * _signed(0x9E3779B97F4A7C15))
    return (_shift(bits, 32) * bound + (((bits & _LOW) * bound) >> 32)) >> 32
