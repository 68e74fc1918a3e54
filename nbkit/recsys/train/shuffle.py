"""A shuffle that can be entered anywhere: place -> pair is a pure function of a seed and an epoch.

So an epoch's order is never stored, every device and rank finds the same one, and a run resumes
in the middle of it.
"""

from __future__ import annotations

import hashlib

import numpy as np
import torch
from torch import Tensor

ROUNDS = 4


def shuffled(count: int, seed: int, epoch: int, places: Tensor) -> Tensor:
    """The entries at `places` (int64) of one permutation of range(count).

    The numbers lie in a grid. A round of this Feistel network moves each along its row and then
    along its column, and flips the whole range so that those beyond the last full row get a turn.
    """
    bits = (count.bit_length() - 1) // 2
    rows, columns = count >> bits, 1 << bits
    stream = hashlib.shake_128(f"{seed} {epoch}".encode()).digest(4 * ROUNDS * (rows + 1 + columns))
    noise = torch.from_numpy(np.frombuffer(stream, "<u4").astype(np.int64).reshape(ROUNDS, -1))
    noise[:, : rows + 1] %= columns
    noise[:, rows + 1 :] %= rows
    for keys in noise.to(places.device, non_blocking=True):
        across, down = keys.split([rows + 1, columns])
        row = places >> bits
        column = (places & (columns - 1)).bitwise_xor(across.index_select(0, row))
        moved = row + down.index_select(0, column)
        moved = torch.where(moved < rows, moved, moved - rows)
        places = count - 1 - torch.where(row < rows, moved * columns + column, places)
    return places
