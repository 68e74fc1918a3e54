"""The best unseen items by dot product, on any back end and in bounded memory."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from nbkit.backends.chooser import backend_for
from nbkit.backends.contract import Backend
from nbkit.backends.native import Native
from nbkit.csr import Csr
from nbkit.errors import NbkitError
from nbkit.ext.cache import Entry
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.host import Host

SCORES_ON_CPU, SCORES_ON_CARD = 2**23, 2**26  # held at once
PANEL = 64  # users, as in csrc/cpu/top_k.cpp


def block_rows(items: int, device: torch.device) -> int:
    """How many users' scores may be held at once."""
    return max(1, (SCORES_ON_CPU if device.type == "cpu" else SCORES_ON_CARD) // max(items, 1))


def compiled_already() -> Backend | None:
    """The CPU's kernels, if using them starts no build."""
    host = Host()
    try:
        entry = Entry(host.cache_dir() / "kernels", recipe_for(cpu_target(), host).key)
    except NbkitError:
        return None
    return backend_for(torch.device("cpu")) if entry.is_whole() and entry.is_checked() else None


def top_products(
    backend: Backend, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
) -> Tensor:
    """`kernels.top_k` of left[users] @ right.T. The compiled CPU kernel never stores a score."""
    backend._expect_graph(seen, searched=True)
    backend._expect("right", right, (seen.cols, backend._expect_matrix("left", left, seen.rows)))
    backend._expect("users", users, (users.numel(),), torch.int32)
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if bool(((users < 0) | (users >= seen.rows)).any()):
        raise ValueError(f"users must be 0 to {seen.rows - 1}")
    if isinstance(backend, Native) and backend.name == "native-cpu":
        return _fused(backend, left, right, seen, users, k)
    rows = block_rows(seen.cols, backend.device)
    scores = right.new_empty(min(rows, len(users)), seen.cols)
    return torch.cat(
        [
            backend.top_k(torch.mm(left[who], right.T, out=scores[: len(who)]), seen, who, k)
            for who in users.split(rows)
        ]
    )


def _fused(
    backend: Native, left: Tensor, right: Tensor, seen: Csr, users: Tensor, k: int
) -> Tensor:
    count, width = len(users), left.shape[1]
    padded = F.pad(left[users], (0, 0, 0, -count % PANEL))
    panels = padded.view(len(padded) // PANEL, PANEL, width).transpose(1, 2).contiguous()
    best = torch.empty((count, k), dtype=torch.int64, device=backend.device)
    arrays = *backend._csr(seen), *backend.library.pointers(panels, right, users, best)
    backend.library.call("nb_top_products", *arrays, count, seen.cols, width, k)
    return best.int()
