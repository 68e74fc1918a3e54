"""An order of the nodes in which rows that lie together have neighbours in common.

A sparse product spends its time waiting for its neighbours' rows. In this order most of them are
still in the cache from the rows before.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from nbkit.csr import Csr, cache_bytes

ROUNDS, FEATURES = 16, 16
SMALLEST_GROUP = 128  # so few rows and their neighbours fit in a cache in any order
DEEPEST = 40

Nodes = NDArray[np.int64]


def arranged(
    adjacency: csr_matrix, users: int, width: int, device: torch.device
) -> tuple[Csr, Nodes]:
    """The graph on `device`, and its order of nodes. A table that fits the cache needs none."""
    order = np.arange(adjacency.shape[0])
    if adjacency.nnz and 4 * len(order) * width > cache_bytes(device):
        order = by_community(adjacency, users)
    return Csr(adjacency, device, order), order


def by_community(adjacency: csr_matrix, users: int) -> Nodes:
    """The nodes, users first. Smoothing random vectors makes those of one community alike."""
    points = np.random.default_rng(0).standard_normal((adjacency.shape[0], FEATURES), np.float32)
    for _ in range(ROUNDS):
        points = adjacency @ points + points / 2
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    order = np.concatenate(_halve(points, np.arange(len(points)), DEEPEST))
    return np.concatenate([order[order < users], order[order >= users]])


def _halve(points: NDArray[np.float32], nodes: Nodes, depth: int) -> list[Nodes]:
    """Cut the nodes across the direction in which their points spread most, again and again."""
    if len(nodes) <= SMALLEST_GROUP or depth == 0:
        return [nodes]
    centred = points[nodes]
    centred -= centred.mean(0)
    side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
    return _halve(points, nodes[side], depth - 1) + _halve(points, nodes[~side], depth - 1)
