"""pyg_lib.ops, and the `torch.ops.pyg` operators behind it. The functions are TorchScript.

PyG looks for each feature here by name. Those that only speed it up, such as `segment_matmul`, are
left out on purpose: PyG then keeps its own code, which a stand-in in torch would not beat.
"""

from typing import NoReturn, Optional

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.ops import matching, splines
from nbkit.pyg_bridge.standins import clouds, neighborhoods
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("pyg")
_TWO_BATCHES = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
_OPERATORS.define(f"knn({_TWO_BATCHES}, int k=1, bool cosine=False, int num_workers=1) -> Tensor")(
    clouds.knn
)
_OPERATORS.define(
    f"radius({_TWO_BATCHES}, float r=1.0, int max_num_neighbors=32, int num_workers=1, "
    "bool ignore_same_index=False) -> Tensor"
)(clouds.radius)
_OPERATORS.define(f"nearest({_TWO_BATCHES}) -> Tensor")(clouds.nearest)
_OPERATORS.define(
    "grid_cluster(Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None) -> Tensor"
)(clouds.grid)
_OPERATORS.define(
    "edge_sample(Tensor start, Tensor rowptr, int count=0, float factor=1.0) -> Tensor"
)(neighborhoods.sample_edge_ids)
_OPERATORS.define("graclus_cluster(Tensor rowptr, Tensor col, Tensor? weight=None) -> Tensor")(
    matching.graclus
)
_OPERATORS.define(
    "spline_basis(Tensor pseudo, Tensor kernel_size, Tensor is_open_spline, int degree=1) "
    "-> (Tensor, Tensor)"
)(splines.spline_basis)
_OPERATORS.define(
    "spline_weighting(Tensor x, Tensor weight, Tensor basis, Tensor weight_index) -> Tensor"
)(splines.spline_weighting)


@_OPERATORS.define("fps(Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True) -> Tensor")
def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    if not 0 < ratio <= 1:
        raise bad_argument(f"ratio is {ratio}.", "The ratio must be above 0 and at most 1.")
    return clouds.fps(src, ptr, ratio, random_start)


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Optional[Tensor] = None,
    ptr_y: Optional[Tensor] = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """Each row number of `y` over those of the `k` nearest rows of `x`."""
    pairs: Tensor = torch.ops.pyg.knn(x, y, ptr_x, ptr_y, k, cosine, num_workers)
    return pairs


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Optional[Tensor] = None,
    ptr_y: Optional[Tensor] = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """Each row number of `y` over those of the first rows of `x` that are closer than `r`."""
    pairs: Tensor = torch.ops.pyg.radius(
        x, y, ptr_x, ptr_y, r, max_num_neighbors, num_workers, ignore_same_index
    )
    return pairs


def nearest(
    x: Tensor, y: Tensor, ptr_x: Optional[Tensor] = None, ptr_y: Optional[Tensor] = None
) -> Tensor:
    """For each row of `x`, the number of the nearest row of `y`."""
    rows: Tensor = torch.ops.pyg.nearest(x, y, ptr_x, ptr_y)
    return rows


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    """The row numbers of a `ratio` of each cloud, by farthest point sampling."""
    rows: Tensor = torch.ops.pyg.fps(src, ptr, ratio, random_start)
    return rows


def grid_cluster(
    pos: Tensor, size: Tensor, start: Optional[Tensor] = None, end: Optional[Tensor] = None
) -> Tensor:
    """The number of each point's voxel."""
    cells: Tensor = torch.ops.pyg.grid_cluster(pos, size, start, end)
    return cells


def graclus_cluster(rowptr: Tensor, col: Tensor, weight: Optional[Tensor] = None) -> Tensor:
    """Pair each node with its first free neighbor, or its heaviest. A pair has its lower number."""
    clusters: Tensor = torch.ops.pyg.graclus_cluster(rowptr, col, weight)
    return clusters


def edge_sample(start: Tensor, rowptr: Tensor, count: int = 0, factor: float = 1.0) -> Tensor:
    """The ids of `count` edges of each node in `start`, or of `factor` of them if that is 0."""
    edges: Tensor = torch.ops.pyg.edge_sample(start, rowptr, count, factor)
    return edges


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int = 1
) -> tuple[Tensor, Tensor]:
    """The values and the numbers of the B-splines that are not zero at each row of `pseudo`."""
    both: tuple[Tensor, Tensor] = torch.ops.pyg.spline_basis(
        pseudo, kernel_size, is_open_spline, degree
    )
    return both


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Each row of `x` times its own blend of the matrices in `weight`."""
    out: Tensor = torch.ops.pyg.spline_weighting(x, weight, basis, weight_index)
    return out


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"nbkit's stand-in for pyg_lib does not support ops.{name}.")
