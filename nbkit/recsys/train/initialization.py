"""The embeddings that training starts from: random, or smoothed over the graph.

Smoothing is subspace iteration. Repeating x += A x, with the columns kept orthogonal, turns random
columns towards the adjacency's leading eigenvectors, in which nodes of one community already lie
close together. From random embeddings, training takes most of its epochs to get that far.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings

DEVIATIONS = {"bpr": 0.1, "softmax": 0.01}  # of the initial embeddings, by loss
ROUNDS, PRODUCTS_A_ROUND = 4, 4  # of smoothing; the columns are made orthogonal once a round
MOVED_AT_ONCE = 2**22  # floats; no rank's device ever holds a whole table to start or to save


def row_blocks(nodes: int, width: int) -> list[slice]:
    # torch draws normal numbers 16 at a time, so these blocks get what one call would give.
    rows = max(MOVED_AT_ONCE // width // 16, 1) * 16
    starts = range(0, max(nodes - 15, 1), rows)
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], nodes])]


def random_blocks(nodes: int, settings: Settings) -> Iterator[tuple[slice, Tensor]]:
    """Drawn on the CPU, so that a seed starts every device from the same values."""
    generator = torch.Generator("cpu").manual_seed(settings.seed)
    for rows in row_blocks(nodes, settings.recdim):
        block = torch.empty(
            rows.stop - rows.start, settings.recdim, dtype=torch.float32, device="cpu"
        )
        yield rows, block.normal_(std=DEVIATIONS[settings.loss], generator=generator)


def initial_table(data: Dataset, settings: Settings) -> Tensor:
    """The random layer-0 embeddings of the users and then the items."""
    return torch.cat([block for _, block in random_blocks(data.nodes, settings)])


def whitening(blocks: Iterable[Tensor]) -> tuple[Tensor, float]:
    """W such that X @ W has orthonormal columns, and X's least singular value.

    X is `blocks` stacked. W is the inverse square root of X'X, which is unique, unlike a QR factor
    when the nodes are too few. A direction that float32 has lost stays short.
    """
    gram = torch.zeros((), dtype=torch.float64, device="cpu")
    for block in blocks:
        gram = gram + product(block.T, block).cpu()
    values, vectors = torch.linalg.eigh(gram.double())
    scales = values.clamp(min=1e-6 * float(values[-1]) + 1e-30).rsqrt()
    return product(vectors * scales, vectors.T).float(), max(float(values[0]), 0) ** 0.5


def scale_rows(block: Tensor, settings: Settings) -> Tensor:
    """To the length that a random row has."""
    length = DEVIATIONS[settings.loss] * settings.recdim**0.5
    return block.mul_(length / block.norm(dim=1, keepdim=True).clamp_min(1e-30))


def product(left: Tensor, right: Tensor) -> Tensor:
    """With `out` given, a notebook's autocast does not lower the precision."""
    return torch.mm(left, right, out=left.new_empty(len(left), right.shape[1]))
