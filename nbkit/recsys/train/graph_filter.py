"""Fits the graph filter, which needs no training: only sparse products with the graph."""

from __future__ import annotations

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.csr import Csr
from nbkit.recsys.evaluate.baselines import nearest
from nbkit.recsys.evaluate.scorers import Popularity, by_size, scaled
from nbkit.recsys.evaluate.scores import Floats
from nbkit.recsys.serve.blend import GraphFilter
from nbkit.recsys.train.initialization import product, whitening

RANK, TWO_HOPS = 256, 100  # more of either gained nothing on validation
MOST_FLOATS = 2**27  # in the basis
COPIES = 8  # of the basis that fitting and scoring may hold at once
ROUNDS = 7
PANEL = 64  # columns in one sparse product, so that the rows that it gathers stay in the cache


def rank_for(train: csr_matrix) -> int:
    """It follows from the data's size alone, so that every machine fits the same model."""
    return int(max(1, min(RANK, min(train.shape) // 4, MOST_FLOATS // train.shape[1])))


def bytes_needed(train: csr_matrix) -> int:
    return 4 * COPIES * rank_for(train) * int(train.shape[1])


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
        result = torch.empty_like(vectors)
        for panel, into in zip(vectors.split(PANEL, 1), result.split(PANEL, 1)):
            between, out = (panel.new_empty(size, panel.shape[1]) for size in matrix.shape)
            backend.spmm(forward, panel.contiguous(), between)
            backend.spmm(backward, between, out)
            into.copy_(out)
        return result

    width = min(rank + rank // 8 + 4, matrix.shape[1])
    noise = np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32)
    vectors, _ = _orthonormal(torch.from_numpy(noise).to(backend.device))
    shift = 0.0
    for _ in range(ROUNDS):
        vectors, least = _orthonormal(gram_times(vectors).sub_(vectors, alpha=shift))
        shift = max(shift, (shift + least) / 2)
    vectors, _ = _orthonormal(vectors)
    # On the host, because not every device has a solver or float64.
    values, turn = torch.linalg.eigh(product(vectors.T, gram_times(vectors)).cpu().double())
    leading = (turn * (values > 1e-5)).flip(1)[:, :rank].float().contiguous()
    return product(vectors, leading.to(vectors.device)).cpu().numpy()


def _orthonormal(vectors: Tensor) -> tuple[Tensor, float]:
    """And their least singular value."""
    mixing, least = whitening([vectors])
    return product(vectors, mixing.to(vectors.device)), least
