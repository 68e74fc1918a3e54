"""What torch_cluster and pyg_lib agree on for points. Each registers these as its own operators."""

from __future__ import annotations

from torch import Tensor

from nbkit.backends.adjacency import expect_indices
from nbkit.errors import bad_argument
from nbkit.ops import points


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return points.knn(x, y, k, ptr_x, ptr_y, cosine=cosine)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    return points.radius(
        x, y, r, ptr_x, ptr_y, max_neighbors=max_num_neighbors, skip_same_row=ignore_same_index
    )


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    """Here, unlike above, x holds the queries."""
    return points.nearest(_rows(y), _rows(x), ptr_y, ptr_x)


def fps(src: Tensor, ptr: Tensor, ratio: Tensor | float = 0.5, random_start: bool = True) -> Tensor:
    expect_indices(ptr=ptr)
    ptr = ptr.cpu()
    sizes = ptr.diff()
    if isinstance(ratio, Tensor):
        if ratio.numel() not in (1, len(sizes)):
            summary = f"There are {ratio.numel()} ratios for {len(sizes)} clouds."
            raise bad_argument(summary, "Give one ratio, or one for each cloud.")
        ratio = ratio.detach().cpu()
    counts = (sizes.float() * ratio).ceil().long().view(-1)  # in float32: that decides the rounding
    starts = None if random_start else [0] * len(sizes)
    return points.farthest_points(_rows(src), ptr, counts.tolist(), starts)


def grid(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    return points.grid_cells(_rows(pos), size, start, end)


def _rows(x: Tensor) -> Tensor:
    return x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)
