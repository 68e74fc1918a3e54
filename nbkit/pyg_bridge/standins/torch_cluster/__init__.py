"""Stands in for torch_cluster: searches among points, grids, graclus and random walks."""

from nbkit.install.standins import VERSIONS
from nbkit.pyg_bridge.standins.torch_cluster import graphs, points
from nbkit.pyg_bridge.standins.torch_cluster.graphs import graclus_cluster, random_walk
from nbkit.pyg_bridge.standins.torch_cluster.points import (
    fps,
    grid_cluster,
    knn,
    knn_graph,
    nearest,
    radius,
    radius_graph,
)
from nbkit.pyg_bridge.standins.torch_cluster.sampler import neighbor_sampler

__version__ = VERSIONS["torch_cluster"]

__all__ = [
    "__version__",
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "neighbor_sampler",
    "radius",
    "radius_graph",
    "random_walk",
]

SUBMODULES = {
    **dict.fromkeys(["fps", "grid", "knn", "nearest", "radius"], points),
    **dict.fromkeys(["graclus", "rw"], graphs),
}
