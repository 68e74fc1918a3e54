"""Each user's best unseen items, from dense scores or from embeddings."""

from __future__ import annotations

from ctypes import c_int64, c_void_p

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends.abi import CSR, structure
from nbkit.backends.cases import ITEMS, USERS, Inputs
from nbkit.backends.family import Answers, Backend
from nbkit.backends.library import Library, csr_of
from nbkit.backends.operands import expect_searchable
from nbkit.backends.reference import at_once, owners_of
from nbkit.csr import Csr

SCORES_ON_CPU, SCORES_ON_ACCELERATOR = 2**23, 2**26  # held at once
RANKED_AT_ONCE = 2**20  # scores; each needs several temporaries
EXACT_FLOATS = 2**24  # float32 holds every integer up to this
PANEL = 64  # users, as in csrc/cpu/training.top_k.cpp

TopKArgs = structure(
    "TopKArgs",
    ("seen", CSR),
    ("scores users best", c_void_p),
    ("count num_items stride k", c_int64),
)
TopProductsArgs = structure(
    "TopProductsArgs",
    ("seen", CSR),
    ("panels items users best", c_void_p),
    ("count num_items width k", c_int64),
)


class Ranking(Backend):
    def top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """For row i of `scores`, the k best columns that row users[i] of `seen` lacks.

        Ties go to the lower column. NaN and -inf are never chosen, and a short list is padded
        with -1. `scores` may be one row, expanded.
        """
        self._expect_ranking(seen, users, k)
        if scores.shape != (len(users), seen.cols):
            raise ValueError(f"scores must be {[len(users), seen.cols]}, not {list(scores.shape)}")
        if scores.numel() == 0:
            return torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        self._expect("a row of scores", scores[0], (seen.cols,))
        return self._rank(scores, seen, users, k)

    def top_products(self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """`top_k` of left[users] @ right.T, in bounded memory."""
        self._expect("right", right, (seen.cols, self._expect_matrix("left", left, seen.rows)))
        self._expect_ranking(seen, users, k)
        if len(users) == 0 or seen.cols == 0:
            return torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        # Without a kernel of its own it is torch's matrix product, and then `top_k`.
        is_fused = self.library is not None and self.library.exports("top_products")
        if is_fused and (library := self.library_for("top_products")):
            return _launch_top_products(library, left, right, seen, users, k)
        return self._top_products(left, right, seen, users, k)

    def _rank(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        if library := self.library_for("top_k"):
            return _launch_top_k(library, scores, seen, users, k)
        return self._top_k(scores, seen, users, k)

    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        best = torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        size, length = max(1, at_once(RANKED_AT_ONCE, scores) // seen.cols), min(k, seen.cols)
        for part, who, into in zip(scores.split(size), users.long().split(size), best.split(size)):
            part = part.masked_fill(~(part > -torch.inf), -torch.inf).add_(0.0)  # -0 becomes 0
            part.index_put_(_entries(seen, who), part.new_full((), -torch.inf))
            values, columns = _highest(part, length)
            into[:, :length] = columns.masked_fill_(values == -torch.inf, -1)
        return best

    def _top_products(
        self, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
    ) -> Tensor:
        rows = block_rows(seen.cols, self.device)
        scores = right.new_empty(min(rows, len(users)), seen.cols)
        return torch.cat(
            [
                self._rank(torch.mm(left[who], right.T, out=scores[: len(who)]), seen, who, k)
                for who in users.split(rows)
            ]
        )

    def _expect_ranking(self, seen: Csr, users: Tensor, k: int) -> None:
        self._expect_here("the graph", seen.device)
        expect_searchable(seen)
        self._expect("users", users, (users.numel(),), torch.int32)
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        if bool(((users < 0) | (users >= seen.rows)).any()):
            raise ValueError(f"users must be 0 to {seen.rows - 1}")


def block_rows(items: int, device: torch.device) -> int:
    """How many users' scores may be held at once."""
    scores = SCORES_ON_CPU if device.type == "cpu" else SCORES_ON_ACCELERATOR
    return max(1, scores // max(items, 1))


def _highest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, with ties going to the lower column.

    Only floats are ranked: an NPU's AI Cores cannot rank 64-bit integers, and a GCU has none.
    """
    items = scores.shape[1]
    if items >= EXACT_FLOATS:
        values, columns = scores.sort(dim=1, descending=True, stable=True)
        return values[:, :k], columns[:, :k]
    # Take every score above the k-th, and then the earliest of those that equal it.
    bar = scores.topk(k).values[:, -1:]
    earliness = items - torch.arange(items, device=scores.device).float()
    claims = (earliness * (scores == bar)).masked_fill_(scores > bar, EXACT_FLOATS)
    columns = claims.topk(k).indices.float().sort(1).values.long()
    values, order = scores.gather(1, columns).sort(dim=1, descending=True, stable=True)
    return values, columns.gather(1, order)


def _entries(graph: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """(i, column) for every entry of row rows[i]."""
    end = graph.offsets[rows + 1]
    so_far = (end - graph.offsets[rows]).cumsum(0)
    i = owners_of(so_far, int(so_far[-1]))
    places = torch.arange(len(i), device=rows.device)
    return i, graph.columns[places + (end - so_far)[i]].long()


def _launch_top_k(library: Library, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
    p = library.address
    best = torch.empty((len(users), k), dtype=torch.int32, device=library.device)
    args = TopKArgs(
        seen=csr_of(library, seen),
        scores=p(scores),
        users=p(users),
        best=p(best),
        count=len(users),
        num_items=seen.cols,
        stride=scores.stride(0),
        k=k,
    )
    library.call("nb_top_k", args)
    return best


def _launch_top_products(
    library: Library, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
) -> Tensor:
    """The CPU has a kernel that never stores a score."""
    p, count, width = library.address, len(users), left.shape[1]
    padded = F.pad(left[users], (0, 0, 0, -count % PANEL))
    panels = padded.view(len(padded) // PANEL, PANEL, width).transpose(1, 2).contiguous()
    best = torch.empty((count, k), dtype=torch.int64, device=library.device)
    args = TopProductsArgs(
        seen=csr_of(library, seen),
        panels=p(panels),
        items=p(right),
        users=p(users),
        best=p(best),
        count=count,
        num_items=seen.cols,
        width=width,
        k=k,
    )
    library.call("nb_top_products", args)
    return best.int()


def ranking_cases(backend: Ranking, inputs: Inputs, heads: int, width: int) -> Answers:
    rng, seen, users = inputs.rng, inputs.matrix, inputs.integers([0, 2, 3])
    yield "top_k", backend.top_k(inputs.floats(rng.integers(40, size=(3, ITEMS))), seen, users, 20)
    left, right = (inputs.floats(rng.integers(-3, 4, size=(n, width))) for n in (USERS, ITEMS))
    yield "top_products", backend.top_products(left, right, seen, users, 20)
