"""The processes that train one model together, and what they exchange.

Propagation treats each feature column on its own, so a rank keeps only its share of the columns.
Every method but `share` waits for the other ranks: all must call it, in the same order.
"""

from __future__ import annotations

from torch import Tensor


class Ranks:
    """One process on its own, which has nothing to exchange."""

    rank, size = 0, 1

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of `count` things; by default, this rank's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def add(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks."""
        return tensor

    def join(self, columns: Tensor, width: int) -> Tensor:
        """The matrix of `width` columns of which each rank has its share."""
        return columns


ALONE = Ranks()
