"""The primitives in plain torch: the fallback, the back end for float64, and the answer that a
fresh library must match.

The graph operators take edges a slice at a time, so no edges-by-features tensor is ever held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends import sampled_softmax, sparse_products
from nbkit.backends.contract import Backend, block_rows
from nbkit.backends.operands import BETAS, EPS, Adam, Batch, Contrast, Masks, Population
from nbkit.backends.splitmix import draw, key_of
from nbkit.csr import Csr
from nbkit.graph import Graph, Rows

_RANKED_AT_ONCE = 2**21  # scores; each needs several 64-bit temporaries
_LOW = 2**32 - 1
VALUES_AT_ONCE = 2**20
ON_AN_ACCELERATOR = 16  # times as many of both, since there each slice costs launches
MOST_BAGS = 2**17  # in one embedding_bag: an NPU's cores keep their offsets on the chip
NO_WINNER = 2**31 - 1  # above every edge id

APPLY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda a, b: (a * b).sum(2, keepdim=True),
}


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
        user, positive, negative = output[batch.samples].unbind(1)
        margin[:] = scale * (user * (negative - positive)).sum(1)
        squares[:] = table[batch.samples].square().sum((1, 2))

    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        user, positive, negative = output[batch.samples].unbind(1)
        gradients = torch.stack([negative - positive, -user, user], 1)
        gradients = (gradients * (scale * margin.sigmoid())[:, None, None]).flatten(0, 1)
        self._sum_slots(gradients, batch, out)

    def _softmax_loss(
        self, output: Tensor, batch: Batch, contrast: Contrast, losses: Tensor, gradients: Tensor
    ) -> None:
        sampled_softmax.softmax_loss(output, batch, contrast, losses, gradients)

    def _sum_slots(self, values: Tensor, batch: Batch, out: Tensor) -> None:
        """index_add_ adds in no fixed order on an accelerator, and counting the rows would wait
        for it. So each sorted slot gets a bag: a row's last holds all its slots, the others none.
        """
        rows = batch.samples.view(-1).index_select(0, batch.order)
        targets = rows.long()
        out.index_put_((targets,), out.new_zeros(()))
        for order, part, into in zip(
            *(each.split(MOST_BAGS) for each in (batch.order, rows, targets))
        ):
            starts = torch.searchsorted(part, part, out_int32=True)
            lasts = torch.searchsorted(part, part, out_int32=True, right=True) - 1
            sums = F.embedding_bag(order, values, starts, mode="sum").index_select(0, lasts)
            out.index_put_((into,), sums.add_(out.index_select(0, part)))  # repeats are equal

    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        seen = population.seen
        key = key_of(seed, self.device)
        n = 3 * torch.arange(first, first + count, device=self.device)
        user = population.users[draw(key, n, len(population.users))].long()
        begin, degree = seen.offsets[user], seen.degrees[user]
        positive = seen.columns[begin + draw(key, n + 1, degree)]
        rank = draw(key, n + 2, seen.cols - degree)
        # Count the user's items below the rank-th missing one, a binary digit at a time.
        below = torch.zeros_like(rank)
        for digit in reversed(range(seen.cols.bit_length())):
            tried = torch.minimum(below + 2**digit, degree)
            fits = seen.columns[begin + tried - 1] - (tried - 1) <= rank
            below = torch.where(fits, tried, below)
        return torch.stack([user, seen.rows + positive, seen.rows + rank + below], 1).int()

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        best = torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        size = max(1, _at_once(_RANKED_AT_ONCE, scores) // seen.cols)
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

    def _top_products(
        self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
    ) -> Tensor:
        rows = block_rows(seen.cols, self.device)
        scores = right.new_empty(min(rows, len(users)), seen.cols)
        return torch.cat(
            [
                self._top_k(torch.mm(left[who], right.T, out=scores[: len(who)]), seen, who, k)
                for who in users.split(rows)
            ]
        )

    def _top_sparse_products(
        self,
        left: Csr,
        right: Csr,
        seen: Csr,
        users: Tensor,
        k: int,
        scale: Tensor | None,
        positive_only: bool,
    ) -> tuple[Tensor, Tensor]:
        return sparse_products.top_sparse_products(
            left, right, seen, users, k, scale, positive_only
        )

    def _aggregate(
        self,
        rows: Rows,
        op: str,
        reduce: str,
        x: Tensor,
        at: str,
        w: Tensor | None,
        out: Tensor,
        winners: Tensor | None,
    ) -> None:
        if reduce in ("sum", "mean"):
            total = torch.zeros_like(out, dtype=widened(out.dtype))
            for owners, _, values in messages(rows, op, x, at, w):
                total.index_add_(0, owners, values)
            if reduce == "mean":
                total /= rows.degrees.clamp(min=1)[:, None, None]
            out.copy_(total)
            return

        sign = 1 if reduce == "max" else -1
        best = torch.full_like(out, -torch.inf, dtype=widened(out.dtype))
        for owners, _, values in messages(rows, op, x, at, w):
            values = (sign * values).masked_fill_(values.isnan(), -torch.inf)
            best.scatter_reduce_(0, owners[:, None, None].expand_as(values), values, "amax")
        out.copy_(sign * best)
        if winners is not None:
            winners.fill_(NO_WINNER)
            for owners, edges, values in messages(rows, op, x, at, w):
                lost = sign * values != best.index_select(0, owners)
                ids = edges[:, None, None].expand_as(values).masked_fill(lost, NO_WINNER)
                winners.scatter_reduce_(0, owners[:, None, None].expand_as(values), ids, "amin")
            winners.masked_fill_(best == -torch.inf, -1)

    def _combine(
        self, graph: Graph, op: str, a: Tensor, a_at: str, b: Tensor | None, b_at: str, out: Tensor
    ) -> None:
        for part in slices(graph.num_edges, a):
            values = _gather(a, graph.index(a_at), part)
            if b is not None:
                values = APPLY[op](values, _gather(b, graph.index(b_at), part))
            out[part] = values

    def _softmax(self, rows: Rows, logits: Tensor, out: Tensor) -> None:
        wide = type(self)(self.device, widened(self.dtype))
        values = logits.to(wide.dtype)[:, :, None]
        owners = torch.empty_like(rows.index("e"))
        owners.index_copy_(0, rows.index("e").long(), rows.index(rows.end))
        highest, _ = wide.aggregate(rows, "copy", "max", values, "e")
        values = (values - highest.index_select(0, owners)).exp_()
        total, _ = wide.aggregate(rows, "copy", "sum", values, "e")
        out.copy_(values.div_(total.index_select(0, owners))[:, :, 0])


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def slices(edges: int, features: Tensor) -> Iterator[slice]:
    size = max(_at_once(VALUES_AT_ONCE, features) // (features.shape[1] * features.shape[2]), 1)
    return (slice(start, start + size) for start in range(0, edges, size))


def messages(
    rows: Rows, op: str, x: Tensor, at: str, w: Tensor | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each slice of the slots: their rows as int64, their edge ids, and op(x, w)."""
    for part in slices(rows.counts["e"], x):
        values = _gather(x, rows.index(at), part)
        if w is not None:
            values = APPLY[op](values, _gather(w, rows.index("e"), part)[:, :, None])
        yield rows.index(rows.end)[part].long(), rows.index("e")[part], values


def _gather(data: Tensor, index: Tensor | None, part: slice) -> Tensor:
    picked = data[part] if index is None else data.index_select(0, index[part])
    return picked.to(widened(data.dtype))


def _at_once(on_the_cpu: int, data: Tensor) -> int:
    return on_the_cpu if data.device.type == "cpu" else on_the_cpu * ON_AN_ACCELERATOR


def _where(mask: Tensor | None, live: Tensor, other: Tensor | float) -> Tensor:
    return live if mask is None else torch.where(mask[:, None] != 0, live, other)


def entries(graph: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """(i, column) for every entry of row rows[i]."""
    end = graph.offsets[rows + 1]
    so_far = (end - graph.offsets[rows]).cumsum(0)
    places = torch.arange(int(so_far[-1]), device=rows.device)
    i = torch.searchsorted(so_far, places, right=True)  # torch_npu 2.1 lacks repeat_interleave
    return i, graph.columns[places + (end - so_far)[i]].long()
