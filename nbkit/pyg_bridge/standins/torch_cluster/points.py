"""torch_cluster's functions on points. They are TorchScript, so they call through `torch.ops`.

In each, `batch` gives every point's cloud and must be sorted, and `batch_size` is the number of
clouds. `num_workers` is ignored, because torch's own thread count applies.
"""

from typing import Optional, Union

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins import clouds
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("torch_cluster")
_TWO_BATCHES = "Tensor x, Tensor y, Tensor? ptr_x, Tensor? ptr_y"
_OPERATORS.define(f"knn({_TWO_BATCHES}, int k, bool cosine, int num_workers) -> Tensor")(clouds.knn)
_OPERATORS.define(
    f"radius({_TWO_BATCHES}, float r, int max_num_neighbors, int num_workers, "
    "bool ignore_same_index=False) -> Tensor"
)(clouds.radius)
_OPERATORS.define(f"nearest({_TWO_BATCHES}) -> Tensor")(clouds.nearest)
_OPERATORS.define("fps(Tensor src, Tensor ptr, Tensor ratio, bool random_start) -> Tensor")(
    clouds.fps
)
_OPERATORS.define("grid(Tensor pos, Tensor size, Tensor? start, Tensor? end) -> Tensor")(
    clouds.grid
)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """Each row number of `y` over those of the `k` nearest rows of `x`.

    PyG 2.7 and earlier pass `batch_size` only if they find that word here.
    """
    if x.numel() == 0 or y.numel() == 0:
        return x.new_zeros(2, 0, dtype=torch.int64)
    ptr_x, ptr_y = _both_ptrs(x, y, batch_x, batch_y, batch_size)
    pairs: Tensor = torch.ops.torch_cluster.knn(
        _rows(x), _rows(y), ptr_x, ptr_y, k, cosine, num_workers
    )
    return pairs


def knn_graph(
    x: Tensor,
    k: int,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """The edges to each point from its `k` nearest."""
    pairs = knn(x, x, k if loop else k + 1, batch, batch, cosine, num_workers, batch_size)
    return _directed(pairs if loop else pairs[:, pairs[0] != pairs[1]], flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Optional[Tensor] = None,
    batch_y: Optional[Tensor] = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: Optional[int] = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Each row number of `y` over those of the first rows of `x` that are closer than `r`."""
    if x.numel() == 0 or y.numel() == 0:
        return x.new_zeros(2, 0, dtype=torch.int64)
    ptr_x, ptr_y = _both_ptrs(x, y, batch_x, batch_y, batch_size)
    pairs: Tensor = torch.ops.torch_cluster.radius(
        _rows(x), _rows(y), ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index
    )
    return pairs


def radius_graph(
    x: Tensor,
    r: float,
    batch: Optional[Tensor] = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: Optional[int] = None,
) -> Tensor:
    """The edges to each point from the first of those that are closer than `r`."""
    pairs = radius(x, x, r, batch, batch, max_num_neighbors, num_workers, batch_size, not loop)
    return _directed(pairs, flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Optional[Tensor] = None, batch_y: Optional[Tensor] = None
) -> Tensor:
    """For each row of `x`, the number of the nearest row of `y`."""
    x, y = _rows(x), _rows(y)
    assert x.size(1) == y.size(1), "x and y must have the same number of coordinates."
    ptr_x, ptr_y = _ptr(x, batch_x, None), _ptr(y, batch_y, None)
    if _occupied(x, ptr_x) != _occupied(y, ptr_y):
        raise ValueError("batch_x and batch_y must name the same clouds.")
    rows: Tensor = torch.ops.torch_cluster.nearest(x, y, ptr_x, ptr_y)
    return rows


def fps(
    src: Tensor,
    batch: Optional[Tensor] = None,
    ratio: Union[Tensor, float, None] = None,
    random_start: bool = True,
    batch_size: Optional[int] = None,
    ptr: Union[Tensor, list[int], None] = None,
) -> Tensor:
    """The row numbers of a `ratio` of each cloud, half by default, by farthest point sampling."""
    host = torch.device("cpu")
    if isinstance(ratio, Tensor):
        share = ratio
    else:
        dtype = src.dtype if src.is_floating_point() else torch.float32
        share = torch.tensor(0.5 if ratio is None else ratio, dtype=dtype, device=host)
    if isinstance(ptr, Tensor):
        offsets = ptr
    elif ptr is not None:
        offsets = torch.tensor(ptr, device=host)
    else:
        found = _ptr(src, batch, batch_size)
        offsets = torch.tensor([0, src.size(0)], device=host) if found is None else found
    rows: Tensor = torch.ops.torch_cluster.fps(src, offsets, share, random_start)
    return rows


def grid_cluster(
    pos: Tensor, size: Tensor, start: Optional[Tensor] = None, end: Optional[Tensor] = None
) -> Tensor:
    """The number of each point's voxel."""
    cells: Tensor = torch.ops.torch_cluster.grid(pos, size, start, end)
    return cells


def _rows(x: Tensor) -> Tensor:
    return x.unsqueeze(1) if x.dim() == 1 else x


def _ptr(x: Tensor, batch: Optional[Tensor], batch_size: Optional[int]) -> Optional[Tensor]:
    """Where each cloud begins. The compiled package pairs the wrong points if `batch` is bad."""
    if batch is None:
        return None
    batch = batch.reshape(-1).cpu().contiguous()
    if bool((batch[1:] < batch[:-1]).any()):
        raise ValueError("The batch vector is not sorted. Sort the points by cloud.")
    assert batch.numel() == x.size(0), "A batch vector needs one entry for each point."
    count = int(batch[-1]) + 1 if len(batch) > 0 else 0
    if len(batch) > 0 and (int(batch[0]) < 0 or (batch_size is not None and count > batch_size)):
        raise RuntimeError("The batch vector must number its clouds from 0 to batch_size - 1.")
    numbers = torch.arange((count if batch_size is None else batch_size) + 1, device=batch.device)
    return torch.searchsorted(batch, numbers)


def _both_ptrs(
    x: Tensor,
    y: Tensor,
    batch_x: Optional[Tensor],
    batch_y: Optional[Tensor],
    batch_size: Optional[int],
) -> tuple[Optional[Tensor], Optional[Tensor]]:
    ptr_x, ptr_y = _ptr(x, batch_x, batch_size), _ptr(y, batch_y, batch_size)
    if ptr_x is None or ptr_y is None:
        for ptr in [ptr_x, ptr_y]:
            assert ptr is None or len(ptr) <= 2, "Give both batch_x and batch_y, or neither."
    return ptr_x, ptr_y


def _occupied(x: Tensor, ptr: Optional[Tensor]) -> list[int]:
    if ptr is None:
        return [0] * min(len(x), 1)
    numbers: list[int] = ptr.diff().nonzero()[:, 0].tolist()
    return numbers


def _directed(pairs: Tensor, flow: str) -> Tensor:
    assert flow in ["source_to_target", "target_to_source"], "flow is not one of its two values."
    return pairs.flip(0) if flow == "source_to_target" else pairs
