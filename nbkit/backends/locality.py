"""An order of the nodes in which rows that lie together have neighbours in common.

A CPU spends a sparse product waiting for its neighbours' rows. In this order most of them are
still in the core's cache from the rows before.
"""

from __future__ import annotations

from typing import Any

import numpy as np

ROUNDS, FEATURES = 16, 16
SMALLEST_GROUP = 128  # so few rows and their neighbours fit in a cache in any order
DEEPEST = 40


def by_community(adjacency: Any, users: int) -> Any:
    """The nodes, users first. Smoothing random vectors makes those of one community alike."""
    points = np.random.default_rng(0).standard_normal((adjacency.shape[0], FEATURES), np.float32)
    for _ in range(ROUNDS):
        points = adjacency @ points + points / 2
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    order = np.concatenate(_halve(points, np.arange(len(points)), DEEPEST))
    return np.concatenate([order[order < users], order[order >= users]])


def _halve(points: Any, nodes: Any, depth: int) -> list[Any]:
    """Cut the nodes across the direction in which their points spread most, again and again."""
    if len(nodes) <= SMALLEST_GROUP or depth == 0:
        return [nodes]
    centred = points[nodes]
    centred -= centred.mean(0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    return _halve(points, nodes[side], depth - 1) + _halve(points, nodes[~side], depth - 1)
