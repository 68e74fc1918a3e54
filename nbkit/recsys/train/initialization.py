"""The embeddings that training starts from."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings

DEVIATIONS = {"bpr": 0.1, "softmax": 0.01}  # of the initial embeddings, by loss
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
