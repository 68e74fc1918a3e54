"""The training primitives. Their arguments are checked here, once for every back end.

A wrong pointer would kill the notebook's kernel, so nothing reaches compiled code unchecked.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from nbkit.backends.operands import Adam, Batch, Population
from nbkit.csr import Csr


class Masks(NamedTuple):
    """One int32 a row, nonzero for live. None means that every row is live."""

    x: Tensor | None = None  # other rows of x count as zero, whatever they hold
    z: Tensor | None = None  # the same for z
    out: Tensor | None = None  # other rows of out are left as they are


NO_MASKS = Masks()


class Backend(ABC):
    """A back end on one device. Matrices are contiguous float32."""

    name: str

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None = None,
        masks: Masks = NO_MASKS,
        adam: Adam | None = None,
    ) -> None:
        """out = graph @ x + z. With `adam`, that sum is the gradient and `out` takes the step."""
        self._expect_graph(graph)
        width = self._expect_matrix("x", x, graph.cols)
        shape = (graph.rows, width)
        self._expect("out", out, shape)
        self._expect("z", z, shape)
        self._expect("the mask of x", masks.x, (graph.cols,), torch.int32)
        self._expect("the mask of z", masks.z, (graph.rows,), torch.int32)
        self._expect("the mask of out", masks.out, (graph.rows,), torch.int32)
        if adam:
            self._expect("Adam's mean", adam.mean, shape)
            self._expect("Adam's variance", adam.variance, shape)
            self._expect("Adam's uses", adam.uses, (graph.rows,), torch.int32)
        _expect_apart("out", out, "x", x)
        self._spmm(graph, x, out, z, masks, adam)

    def bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None:
        """Set the two terms of each triple's loss, softplus(margin) + decay / 2 * squares.

        margin = scale * <user, negative - positive>, with the rows of `output`
        squares = the sum of squares of the triple's three rows of `table`
        """
        width = self._expect_batch(output, batch)
        self._expect("table", table, (batch.nodes, width))
        self._expect("margin", margin, (batch.triples.shape[0],))
        self._expect("squares", squares, margin.shape)
        self._bpr_loss(output, table, batch, scale, margin, squares)

    def bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None:
        """Set the batch's rows of `out` to the gradient of the loss by `output`.

        That is scale * sum(sigmoid(margin) * d<user, negative - positive>). Other rows stay.
        """
        width = self._expect_batch(output, batch)
        self._expect("margin", margin, (batch.triples.shape[0],))
        self._expect("out", out, (batch.nodes, width))
        _expect_apart("out", out, "output", output)
        self._bpr_gradient(output, batch, margin, scale, out)

    def sample(self, population: Population, seed: int, first: int, count: int) -> Tensor:
        """Triples first .. first + count - 1 of the seed's sequence, the same on any back end.

        Each is a uniform user, one of their items and one that they lack, as rows of a table
        that holds the users and then the items.
        """
        self._expect_graph(population.seen, searched=True)
        if first < 0 or count < 0 or first + count >= 2**61:
            raise ValueError(f"cannot draw {count} triples from position {first}")
        return self._sample(population, seed % 2**64, first, count)

    def top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor:
        """For row i of `scores`, the k best columns that row users[i] of `seen` lacks.

        Ties go to the lower column. NaN and -inf are never chosen, and a short list is padded
        with -1. `scores` may be one row, expanded.
        """
        self._expect_graph(seen, searched=True)
        self._expect("users", users, (users.numel(),), torch.int32)
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        if scores.shape != (len(users), seen.cols):
            raise ValueError(f"scores must be {[len(users), seen.cols]}, not {list(scores.shape)}")
        if scores.numel() == 0:
            return torch.full((len(users), k), -1, dtype=torch.int32, device=self.device)
        self._expect("a row of scores", scores[0], (seen.cols,))
        if bool(((users < 0) | (users >= seen.rows)).any()):
            raise ValueError(f"users must be 0 to {seen.rows - 1}")
        return self._top_k(scores, seen, users, k)

    @abstractmethod
    def _spmm(
        self,
        graph: Csr,
        x: Tensor,
        out: Tensor,
        z: Tensor | None,
        masks: Masks,
        adam: Adam | None,
    ) -> None: ...

    @abstractmethod
    def _bpr_loss(
        self,
        output: Tensor,
        table: Tensor,
        batch: Batch,
        scale: float,
        margin: Tensor,
        squares: Tensor,
    ) -> None: ...

    @abstractmethod
    def _bpr_gradient(
        self, output: Tensor, batch: Batch, margin: Tensor, scale: float, out: Tensor
    ) -> None: ...

    @abstractmethod
    def _sample(self, population: Population, seed: int, first: int, count: int) -> Tensor: ...

    @abstractmethod
    def _top_k(self, scores: Tensor, seen: Csr, users: Tensor, k: int) -> Tensor: ...

    def _expect(
        self,
        name: str,
        tensor: Tensor | None,
        shape: tuple[int, ...],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        if tensor is None:
            return
        if tensor.shape != shape or tensor.dtype is not dtype or tensor.device != self.device:
            raise ValueError(
                f"{name} must be {dtype} {list(shape)} on {self.device}, "
                f"not {tensor.dtype} {list(tensor.shape)} on {tensor.device}"
            )
        if tensor.layout is not torch.strided or not tensor.is_contiguous():
            raise ValueError(f"{name} must be dense and contiguous")

    def _expect_matrix(self, name: str, tensor: Tensor, rows: int) -> int:
        width = tensor.shape[-1] if tensor.dim() else 0
        self._expect(name, tensor, (rows, width))
        return width

    def _expect_graph(self, graph: Csr, searched: bool = False) -> None:
        if searched and not graph.columns_rise:
            raise ValueError("a renumbered graph cannot be searched for seen items")
        if graph.device != self.device:
            raise ValueError(f"the graph must be on {self.device}, not {graph.device}")

    def _expect_batch(self, output: Tensor, batch: Batch) -> int:
        if batch.triples.device != self.device:
            raise ValueError(f"the batch must be on {self.device}, not {batch.triples.device}")
        return self._expect_matrix("output", output, batch.nodes)


def _expect_apart(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    gap = other.data_ptr() - tensor.data_ptr()
    if -other.nbytes < gap < tensor.nbytes:
        raise ValueError(f"{name} must not overlap {other_name}")
