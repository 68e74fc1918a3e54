"""Choose some of a pattern's rows, columns or entries.

`dim` is 0 for rows and 1 for columns; a line is one of either.
"""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.errors import bad_argument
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
    indices = pattern.coo()
    line = indices[pattern.dim].to(pattern.sorter).long()
    chances = torch.ones_like(line, dtype=torch.float64)
    if weights is not None:
        chances = weights.detach().to(pattern.sorter).double()
        if chances.dim() != 1 or not bool(((chances >= 0) & chances.isfinite()).all()):
            raise bad_argument(
                "Weighted sampling takes the values as probabilities, and these cannot be.",
                "Give each entry one finite value of 0 or more.",
            )
    entries = chances.nonzero()[:, 0]
    if fanout != -1 and len(entries):
        draw = _with_replacement if replace else _without_replacement
        entries = entries[draw(line[entries], chances[entries], fanout)]
    entries = entries.to(pattern.device)
    return Coo(Indices.private(indices[:, entries]), pattern.shape), entries


def _without_replacement(line: Tensor, chances: Tensor, fanout: int) -> Tensor:
    """The first to finish of independent exponential clocks are a weighted sample."""
    by_time = (torch.empty_like(chances).exponential_() / chances).argsort()
    order = by_time[line[by_time].argsort(stable=True)]
    rank = torch.arange(len(line), device=line.device) - torch.searchsorted(line, line)
    return order[rank < fanout]


def _with_replacement(line: Tensor, chances: Tensor, fanout: int) -> Tensor:
    """Line k's chances are laid end to end over [k, k + 1), where uniform points then fall."""
    _, line, counts = line.unique_consecutive(return_inverse=True, return_counts=True)
    totals = chances.new_zeros(len(counts)).index_add_(0, line, chances)
    points = chances.new_empty(len(counts), fanout).uniform_()
    points += torch.arange(len(counts), device=line.device)[:, None]
    found = torch.searchsorted((chances / totals[line]).cumsum(0), points, right=True)
    stops = counts.cumsum(0)[:, None]
    return found.clamp(stops - counts[:, None], stops - 1).view(-1)  # against rounding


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
