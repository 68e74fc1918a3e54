"""Choose some of a pattern's rows, columns or entries.

`dim` is 0 for rows and 1 for columns; a line is one of either.
"""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.ops.sampling import Adjacency, sample_edges
from nbkit.sparse.indices import Indices
from nbkit.sparse.pattern import Compressed, Coo, Pattern, axis, ends


def lines(pattern: Pattern, dim: int, ids: Tensor) -> tuple[Compressed, Tensor]:
    """The pattern of those lines, in that order, and the entries of `pattern` that it has."""
    ids = _validated(pattern, dim, ids)
    end, other = ends(dim)
    rows, on_device = pattern.graph().rows(end), ids.to(pattern.device)
    starts, counts = (each[on_device].to(pattern.sorter) for each in (rows.offsets, rows.degrees))
    indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    slots = torch.repeat_interleave(starts - indptr[:-1], counts)
    slots = (slots + torch.arange(len(slots), device=slots.device)).to(pattern.device)
    indices = rows.index(other)[slots].to(pattern.idtype)
    shape = _resized(pattern, dim, len(ids))
    return Compressed(Indices.private(indptr.to(indices), indices), shape, dim), rows.index("e")[
        slots
    ]


def sample(
    pattern: Compressed, fanout: int, replace: bool, weights: Tensor | None
) -> tuple[Coo, Tensor]:
    """Up to `fanout` entries of each line, or all for -1. A weight of 0 is never drawn."""
    if fanout < -1:
        raise bad_argument(f"fanout cannot be {fanout}.", "Give 0 or more, or -1 for all entries.")
    if weights is not None:
        weights = weights.detach().to(pattern.sorter)
        if weights.dim() != 1 or not bool(((weights >= 0) & weights.isfinite()).all()):
            raise bad_argument(
                "Weighted sampling takes the values as probabilities, and these cannot be.",
                "Give each entry one finite value of 0 or more.",
            )
    indptr, others = (each.to(pattern.sorter) for each in pattern.compressed(pattern.dim)[:2])
    every = torch.arange(len(indptr) - 1, device=pattern.sorter)
    picks = sample_edges(Adjacency(indptr, others, weights=weights), every, fanout, replace=replace)
    entries = picks.edges.to(pattern.device)
    return Coo(Indices.private(pattern.coo()[:, entries]), pattern.shape), entries


def compact(pattern: Pattern, dim: int, leading: Tensor | None) -> tuple[Coo, Tensor]:
    """Without its empty lines, except `leading`, which come first. Also their old numbers."""
    coordinates = list(pattern.coordinates())
    used, line = coordinates[axis(dim)].unique(return_inverse=True)
    if leading is not None:
        leading = _validated(pattern, dim, leading)
        if len(leading.unique()) < len(leading):
            raise bad_argument("The leading indices have a duplicate.", "Give each index once.")
        used = torch.cat([leading, used[~torch.isin(used, leading)]])
        ascending, order = used.sort()
        line = order[torch.searchsorted(ascending, coordinates[dim])]
    coordinates[dim] = line
    indices, used = (
        each.to(pattern.device, pattern.idtype) for each in (torch.stack(coordinates), used)
    )
    return Coo(Indices.private(indices), _resized(pattern, dim, len(used))), used


def _validated(pattern: Pattern, dim: int, ids: Tensor) -> Tensor:
    size, integers = pattern.shape[axis(dim)], ids.dtype in (torch.int32, torch.int64)
    if ids.dim() != 1 or (len(ids) and (not integers or bool(((ids < 0) | (ids >= size)).any()))):
        raise bad_argument(
            f"These {ids.dtype} {list(ids.shape)} are not indices along dim {dim}.",
            f"Give a vector of integers from 0 to {size - 1:,}.",
        )
    return ids.to(pattern.sorter).long()


def _resized(pattern: Pattern, dim: int, size: int) -> tuple[int, int]:
    return (size, pattern.shape[1]) if dim == 0 else (pattern.shape[0], size)
