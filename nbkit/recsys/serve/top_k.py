"""The best items of each row of scores, quickly, in plain torch."""

from __future__ import annotations

from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from nbkit.backends.reference import Reference
from nbkit.csr import Csr

STRIP = 64


def best_columns(scores: Tensor, hidden: Any, k: int) -> Tensor:
    """`Kernels.top_k` for the CPU with no compiler. It overwrites the scores that are `hidden`.

    The k best scores of a row lie in the k strips whose own best are highest, so one vectorised
    pass finds those strips and only they are sorted.
    """
    where = hidden.tocoo()
    scores[torch.from_numpy(where.row).long(), torch.from_numpy(where.col).long()] = -torch.inf
    rows, items = scores.shape
    strips = items // STRIP
    if strips <= 2 * k:
        return _sorted(scores, k)
    body = scores[:, : strips * STRIP].unflatten(1, (strips, STRIP))
    highest = body.amax(2).nan_to_num(torch.inf, torch.inf, -torch.inf)
    if bool(highest.isposinf().any()):  # perhaps a NaN, which hides the strip's true best
        return _sorted(scores, k)
    chosen = _sorted(highest.clamp(min=torch.finfo(torch.float32).min), k).sort(1).values
    inside = (chosen[:, :, None] * STRIP + torch.arange(STRIP)).flatten(1)
    columns = torch.cat([inside, torch.arange(strips * STRIP, items).expand(rows, -1)], 1)
    best = _sorted(scores.gather(1, columns), k)
    return columns.gather(1, best.clamp(min=0)).masked_fill(best < 0, -1)


def _sorted(scores: Tensor, k: int) -> Tensor:
    nothing = Csr(sp.csr_matrix((1, scores.shape[1])))
    first = torch.zeros(len(scores), dtype=torch.int32)
    return Reference(scores.device).top_k(scores, nothing, first, k).long()
