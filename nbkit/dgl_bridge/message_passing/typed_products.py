"""The products behind RelGraphConv and TypedLinear: each row times the matrix of its type."""

from __future__ import annotations

from typing import Any, NamedTuple

import dgl
import torch
from dgl import backend
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nbkit.dgl_bridge.message_passing.conventions import as_in_dgl
from nbkit.errors import bad_argument
from nbkit.hooks.patches import Patches

PATCHES = Patches("Multiply each row by the matrix of its type, on any device.")

_SMALL = 64  # numbers in a matrix; up to here, a copy of it for each row is cheaper than sorting


class _Grouping(NamedTuple):
    stamp: tuple[int, int] | None
    order: Tensor
    inverse: Tensor
    counts: list[int]


_groupings: Any = WeakIdKeyDictionary()


@PATCHES.around(backend, "segment_mm")
@as_in_dgl
def _segment_mm(original: Any, A: Tensor, B: Tensor, seglen_A: Tensor) -> Tensor:
    return _by_segment(A, B, seglen_A.tolist())


@PATCHES.around(backend, "gather_mm")
@as_in_dgl
def _row_by_row(
    original: Any, A: Tensor, B: Tensor, idx_A: Any = None, idx_B: Any = None
) -> Tensor:
    rows = A if idx_A is None else A.index_select(0, idx_A)
    matrices = B if idx_B is None else B.index_select(0, idx_B)
    return torch.bmm(rows[:, None], matrices)[:, 0]


@PATCHES.around(dgl.ops, "gather_mm")
@as_in_dgl
def _gather_mm(original: Any, a: Tensor, b: Tensor, *, idx_b: Tensor) -> Any:
    """DGL's own sorts the types and fetches their counts from the device at every call."""
    if b.shape[1] * b.shape[2] <= _SMALL and len(a) <= 1_000_000:
        return backend.gather_mm(a, b, None, idx_b)
    grouping = _grouping(idx_b, len(b))
    products = _by_segment(a.index_select(0, grouping.order), b, grouping.counts)
    return products.index_select(0, grouping.inverse)


def _by_segment(rows: Tensor, matrices: Tensor, counts: list[int]) -> Tensor:
    if len(counts) != len(matrices) or min(counts, default=0) < 0 or sum(counts) > len(rows):
        raise bad_argument(
            f"{len(counts):,} segments of {sum(counts):,} rows in all do not fit "
            f"{len(matrices):,} matrices and {len(rows):,} rows.",
            "Give one length for each matrix.",
        )
    segments = rows.split([*counts, len(rows) - sum(counts)])
    return torch.cat([segment @ matrix for segment, matrix in zip(segments, matrices.unbind())])


def _grouping(types: Tensor, count: int) -> _Grouping:
    """Cached until `types` is written to."""
    stamp = None if types.is_inference() else (types._version, count)
    known: _Grouping | None = _groupings.get(types)
    if known is None or stamp is None or known.stamp != stamp:
        with torch.inference_mode(False):
            sortable = types if types.is_cuda else types.cpu()
            if len(types) and not 0 <= int(sortable.min()) <= int(sortable.max()) < count:
                raise bad_argument(
                    f"The types run from {int(sortable.min())} to {int(sortable.max())}.",
                    f"There are {count:,} matrices, so number the types from 0 to {count - 1:,}.",
                )
            order = sortable.argsort(stable=True)
            inverse = torch.empty_like(order)
            inverse[order] = torch.arange(len(order), device=order.device)
            counts = torch.bincount(sortable, minlength=count).tolist()
            known = _Grouping(stamp, order.to(types.device), inverse.to(types.device), counts)
        _groupings[types] = known
    return known
