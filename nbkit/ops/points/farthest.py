"""Farthest point sampling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nbkit.backends.families.points.clouds import Clouds, Ptr
from nbkit.errors import bad_argument


def farthest_points(
    points: Tensor, ptr: Ptr, counts: Sequence[int], starts: Sequence[int] | None = None
) -> Tensor:
    """The rows of `counts` points from each cloud, each the farthest from those before it.

    `starts` are the first points' places within their clouds; without it they are random. Of two
    equally distant points the first wins.
    """
    clouds = Clouds.of(points, ptr)
    sizes, wanted = clouds.sizes, np.array(counts, dtype=np.int64)
    if starts is None:
        draws = torch.rand(len(sizes), dtype=torch.float64, device="cpu").numpy()
        firsts = (draws * sizes).astype(np.int64)
    else:
        firsts = np.array(starts, dtype=np.int64)
    if ((wanted < 0) | (wanted > 0) & ((firsts < 0) | (firsts >= sizes))).any():
        raise bad_argument(
            f"Clouds of {sizes} points cannot give {wanted} points, starting at {firsts}.",
            "Ask for zero or more points, and start inside each cloud.",
        )

    # Clouds advance together if they are within a factor of two in size, which bounds the padding.
    ends = wanted.cumsum()
    result = torch.empty(int(wanted.sum()), dtype=torch.int64, device=points.device)
    classes = np.frexp(sizes)[1]
    for size_class in np.unique(classes[wanted > 0]):
        group = np.flatnonzero((classes == size_class) & (wanted > 0))
        rows = clouds.padded_rows(clouds.ptr[group], clouds.ptr[group + 1])
        first = torch.from_numpy(firsts[group]).to(points.device)
        chosen = rows.gather(1, _sample(clouds.points[rows], first, int(wanted[group].max())))
        member, turn = np.nonzero(np.arange(chosen.shape[1]) < wanted[group, None])
        moves = np.stack([(ends - wanted)[group][member] + turn, member, turn])
        slots, members, turns = torch.from_numpy(moves).to(points.device)
        result[slots] = chosen[members, turns]
    return result


def _sample(points: Tensor, first: Tensor, count: int) -> Tensor:
    """Places in each cloud of (clouds, points, coordinates). Padding repeats, so it never wins."""
    points = points.permute(2, 0, 1).contiguous()
    chosen, gaps = [first[:, None]], None
    for _ in range(count - 1):
        latest = points.gather(2, chosen[-1].expand(len(points), -1, -1))
        distances = (points - latest).square_().sum(0)
        gaps = distances if gaps is None else torch.minimum(gaps, distances)
        chosen.append(gaps.argmax(1, keepdim=True))
    return torch.cat(chosen, dim=1)
