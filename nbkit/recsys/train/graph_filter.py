"""Fits the graph filter, which needs no training: only sparse products with the graph."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.csr import Csr
from nbkit.host import Host
from nbkit.recsys.evaluate.baselines import nearest
from nbkit.recsys.evaluate.scorers import Popularity, by_size, scaled
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve.blend import GraphFilter

RANK, TWO_HOPS = 256, 100  # more of either gained nothing on validation
MOST_FLOATS = 2**27  # in the basis
COPIES = 8  # of the basis that fitting and scoring may hold at once
ROUNDS = 7
PANEL = 64  # columns in one sparse product, so that the rows that it gathers stay in the cache


def rank_for(train: csr_matrix) -> int:
    """It shrinks for a small graph, and to fit in memory."""
    floats, free = MOST_FLOATS, Host().free_memory()
    if free is not None:
        floats = min(floats, free // (4 * COPIES))
    return int(max(1, min(RANK, min(train.shape) // 4, floats // train.shape[1])))


def fitted_filter(train: csr_matrix, rank: int, backend: Training) -> GraphFilter:
    by_user = by_size(train)
    by_item: Floats = np.maximum(Popularity.of(train).counts, 1) ** np.float32(-0.5)
    two_hops = nearest(by_user, by_item.astype(np.float64), TWO_HOPS, backend)
    return GraphFilter(leading_basis(scaled(by_user, by_item), rank, backend), two_hops)


def leading_basis(matrix: csr_matrix, rank: int, backend: Training) -> Floats:
    """The first right singular vectors, by subspace iteration. Past the matrix's rank they are 0.

    Each round subtracts a shift that rises towards half the last eigenvalue, which about halves
    the rounds needed (Feng et al., "dashSVD", ACM TOMS 2024).
    """
    forward, backward = Csr(matrix, backend.device), Csr(matrix.T, backend.device)

    def gram_times(vectors: Tensor) -> Tensor:
        product = torch.empty_like(vectors)
        for panel, into in zip(vectors.split(PANEL, 1), product.split(PANEL, 1)):
            between, out = (panel.new_empty(size, panel.shape[1]) for size in matrix.shape)
            backend.spmm(forward, panel.contiguous(), between)
            backend.spmm(backward, between, out)
            into.copy_(out)
        return product

    width = min(rank + rank // 8 + 4, matrix.shape[1])
    noise = np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32)
    vectors, _ = _orthonormal(torch.from_numpy(noise).to(backend.device))
    shift = 0.0
    for _ in range(ROUNDS):
        vectors, least = _orthonormal(gram_times(vectors).sub_(vectors, alpha=shift))
        shift = max(shift, (shift + least) / 2)
    vectors, _ = _orthonormal(vectors)
    values, turn = _eigen(_times(vectors.T, gram_times(vectors)))
    return _turned(vectors, (turn * (values > 1e-5))[:, ::-1][:, :rank]).cpu().numpy()


def _orthonormal(vectors: Tensor) -> tuple[Tensor, float]:
    """And their least singular value. A direction that float32 has lost stays short."""
    squares, turn = _eigen(_times(vectors.T, vectors))
    lengths = np.sqrt(np.maximum(squares, 1e-6 * squares[-1] + 1e-30))
    return _turned(vectors, turn / lengths), float(np.sqrt(max(squares[0], 0)))


def _eigen(small: Tensor) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """On the host, because not every device has a solver or float64."""
    values, vectors = np.linalg.eigh(small.cpu().numpy().astype(np.float64))
    return values, vectors


def _turned(vectors: Tensor, turn: NDArray[np.float64]) -> Tensor:
    return _times(vectors, torch.from_numpy(turn.astype(np.float32)).to(vectors.device))


def _times(left: Tensor, right: Tensor) -> Tensor:
    """With `out` given, a notebook's autocast leaves it in float32."""
    return torch.mm(left, right, out=left.new_empty(len(left), right.shape[1]))
