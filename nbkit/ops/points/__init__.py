"""Searches in batches of point clouds, on the points' own device and in memory linear in them.

Points are rows. A batch is its clouds end to end, and `ptr` holds the row at which each begins,
followed by the end of the last. No result has a gradient.
"""

from nbkit.ops.points.farthest import farthest_points
from nbkit.ops.points.grid import grid_cells
from nbkit.ops.points.search import knn, nearest, radius

__all__ = ["farthest_points", "grid_cells", "knn", "nearest", "radius"]
