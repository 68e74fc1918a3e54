"""The operators' primitives in plain torch: for float64, for devices without compiled kernels,
and as the answer that a fresh library must match.

Edges are taken a slice at a time, so no edges-by-features tensor is ever held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from nbkit.backends.operators import Operators
from nbkit.graph import Graph, Rows

VALUES_AT_ONCE = 2**20
NO_WINNER = 2**31 - 1  # above every edge id

APPLY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "dot": lambda a, b: (a * b).sum(2, keepdim=True),
}


class ReferenceOperators(Operators):
    name = "reference"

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
    size = max(VALUES_AT_ONCE // (features.shape[1] * features.shape[2]), 1)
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
