"""The row-major order of a matrix's entries. These functions are TorchScript."""

from typing import Optional

import torch
from torch import Tensor


def sorter(device: torch.device) -> torch.device:
    """Of the accelerators, only GPUs are known to sort integers well, and to keep all 64 bits."""
    return device if device.type == "cuda" else torch.device("cpu")


def positions_of(row: Tensor, column: Tensor, columns: int) -> Tensor:
    """Each entry's place in the dense matrix, counted row by row, on the `sorter`."""
    device = sorter(row.device)
    return torch.add(column.to(device).long(), row.to(device).long(), alpha=columns)


def sorting_order(positions: Tensor) -> Optional[Tensor]:
    """The stable order that sorts them, or None if they are sorted."""
    if bool((positions[1:] >= positions[:-1]).all()):
        return None
    return positions.sort(stable=True)[1]


def in_common(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Where each has the positions that both have, from the lowest. Neither may repeat one."""
    positions, order = torch.cat([first, second]).sort(stable=True)
    pairs = (positions[1:] == positions[:-1]).nonzero()[:, 0]
    return order[pairs], order[pairs + 1] - first.shape[0]
