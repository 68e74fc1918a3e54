"""The products behind RelGraphConv, HGTConv and TypedLinear, rerouted to `ops.typed_matmul`."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl import backend
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.message_passing.conventions import as_in_dgl
from nbkit.errors import bad_argument
from nbkit.hooks.patches import Patches
from nbkit.ops.graph_cache import Snapshot, cached, snapshot

PATCHES = Patches("Multiply each row by the matrix of its type, on any device.")

_SMALL = 64  # numbers in a matrix; up to here, a copy of it for each row is cheaper than sorting


@PATCHES.around(backend, "segment_mm")
@as_in_dgl
def _segment_mm(original: Any, A: Tensor, B: Tensor, seglen_A: Tensor) -> Any:
    lengths = seglen_A.tolist()
    used = sum(lengths)
    if len(lengths) != len(B) or min(lengths, default=0) < 0 or used > len(A):
        raise bad_argument(
            f"{len(lengths):,} segments of {used:,} rows in all do not fit "
            f"{len(B):,} matrices and {len(A):,} rows.",
            "Give one length for each matrix.",
        )
    rows = A if used == len(A) else A[:used]
    if A.is_cpu:  # a CPU has no launches to save, and multiplies sorted rows where they lie
        return torch.cat([run @ matrix for run, matrix in zip(rows.split(lengths), B.unbind())])
    return ops.typed_matmul(rows, B, _types_of_rows(snapshot(seglen_A)))


@cached
def _types_of_rows(lengths: Snapshot) -> Tensor:
    return torch.repeat_interleave(lengths.tensors[0].cpu())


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
    """DGL's own fetches the types' counts from the device, and multiplies once for each type."""
    if not a.is_floating_point():
        return original(a, b, idx_b=idx_b)
    if b.shape[1] * b.shape[2] <= _SMALL and len(a) <= 1_000_000:
        return backend.gather_mm(a, b, None, idx_b)
    return ops.typed_matmul(a, b, idx_b if idx_b.dtype is torch.int32 else idx_b.long())
