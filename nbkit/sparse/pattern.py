"""Where a sparse matrix has entries. Matrices that differ only in their values share one pattern,
and with it the sorted edges that the kernels read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Optional

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.graph import Graph
from nbkit.ops.graph_cache import Snapshot, cached
from nbkit.sparse.indices import Indices
from nbkit.sparse.ordering import positions_of, sorter

Compression = tuple[Tensor, Tensor, Optional[Tensor]]  # indptr, indices, and the entries' order


class Pattern:
    """Its indices are [2, nnz] for COO, and indptr and indices for CSR and CSC. Their first row,
    or indptr, is along `dim`: 0 for rows and 1 for columns."""

    def __init__(self, indices: Indices, shape: Sequence[int], dim: int = 0) -> None:
        self._indices, self.shape, self.dim = indices, _shape(shape), dim
        self.nnz, self.idtype, self.device = indices.count, indices.dtype, indices.device
        self.sorter = sorter(self.device)

    def graph(self) -> Graph:
        """Each entry is an edge from its column to its row. Making it validates the indices."""
        return _graph(self._indices.current(), self.dim, self.shape)

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """The validated rows and columns, as int64 on `sorter`."""
        column, row = self.graph().key.to(self.sorter).long()
        return row, column

    def coo(self) -> Tensor:
        """For the user, [2, nnz]: the row and the column of each entry."""
        coordinates = _coordinates(self._indices.current())
        return torch.stack([coordinates[self.dim], coordinates[1 - self.dim]])

    def compressed(self, dim: int) -> Compression:
        """For the user, CSR for dim 0 and CSC for dim 1. An order of None is that of the values."""
        end, other = ends(dim)
        rows = self.graph().rows(end)
        parts = rows.offsets, rows.index(other), rows.index("e")
        indptr, indices, order = (part.to(self.idtype, copy=True) for part in parts)
        return indptr, indices, order

    def transposed(self) -> Pattern:
        indices = Indices.of_snapshot(self._indices.current())
        return type(self)(indices, self.shape[::-1], 1 - self.dim)

    def positions(self) -> Tensor:
        """Each entry's place in the dense matrix, counted row by row."""
        return _positions(self.graph())

    def at(self, positions: Tensor) -> Coo:
        """The pattern of this shape with entries at `positions`."""
        indices = torch.stack([positions // self.shape[1], positions % self.shape[1]])
        return Coo(Indices.private(indices.to(self.device)), self.shape)

    def has_duplicate(self) -> bool:
        return _has_duplicate(self.graph())


class Coo(Pattern):
    @classmethod
    def sharing(cls, indices: Tensor, shape: Sequence[int]) -> Coo:
        """On the user's own tensor, whose later changes it follows."""
        if indices.dim() != 2 or len(indices) != 2:
            raise bad_argument(
                f"The indices have the shape {list(indices.shape)}.",
                "Give [2, nnz]: rows, columns.",
            )
        _expect_integers(indices, indices.device)
        return cls(Indices.of_user(indices), shape)

    def coo(self) -> Tensor:
        if self.dim == 1:  # a transpose has no tensor of its own until one is asked for
            self._indices, self.dim = Indices.of_user(super().coo()), 0
        return self._indices.shared()[0]


class Compressed(Pattern):
    """CSR if `dim` is 0, and CSC if it is 1."""

    @classmethod
    def sharing(cls, dim: int, indptr: Tensor, indices: Tensor, shape: Sequence[int]) -> Compressed:
        """On the user's own tensors, whose later changes it follows."""
        size = _shape(shape)[dim]
        for each in (indptr, indices):
            _expect_integers(each, indices.device)
        if indptr.shape != (size + 1,) or indices.dim() != 1:
            raise bad_argument(
                f"indptr has the shape {list(indptr.shape)} and indices {list(indices.shape)}.",
                f"Give two vectors, with {size + 1:,} entries in indptr.",
            )
        return cls(Indices.of_user(indptr, indices), shape, dim)

    def compressed(self, dim: int) -> Compression:
        if dim != self.dim:
            return super().compressed(dim)
        indptr, indices = self._indices.shared()
        return indptr, indices, None

    def transposed(self) -> Pattern:
        return Compressed(self._indices, self.shape[::-1], 1 - self.dim)


class Diagonal(Pattern):
    @classmethod
    def on(cls, shape: Sequence[int], device: torch.device) -> Diagonal:
        along = torch.arange(min(_shape(shape)), device=device)
        return cls(Indices.private(along.expand(2, -1)), shape)

    def compressed(self, dim: int) -> Compression:
        indptr = torch.arange(self.shape[dim] + 1, device=self.device).clamp(max=self.nnz)
        return indptr, torch.arange(self.nnz, device=self.device), None

    def has_duplicate(self) -> bool:
        return False


def ends(dim: int) -> tuple[str, str]:
    """The end of `Pattern.graph` that stands for `dim`, and the other end."""
    return ("v", "u") if axis(dim) == 0 else ("u", "v")


def axis(dim: int) -> int:
    if dim not in (0, 1):
        raise bad_argument(f"dim cannot be {dim!r}.", "Use 0 or 1.")
    return int(dim)


@cached
def _graph(indices: Snapshot, dim: int, shape: tuple[int, int]) -> Graph:
    coordinates = _coordinates(indices)
    try:
        return Graph(coordinates[1 - dim], coordinates[dim], shape[1], shape[0])
    except ValueError:
        raise bad_argument(
            f"The indices do not fit a sparse matrix of the shape {shape}.",
            "Number rows and columns from 0, and give a shape above the largest of each, "
            "with sizes below 2**31.",
        ) from None


def _coordinates(indices: Snapshot) -> Tensor:
    return indices.tensors[0] if len(indices.tensors) == 1 else _decompressed(indices)


@cached
def _decompressed(compressed: Snapshot) -> Tensor:
    indptr, minor = compressed.tensors
    indptr, nnz = indptr.to(sorter(minor.device)).long(), len(minor)
    if bool((indptr[0] != 0) | (indptr[-1] != nnz) | (indptr.diff() < 0).any()):
        raise bad_argument(
            "indptr does not describe the indices.",
            f"It starts at 0, never falls, and ends at their number, {nnz:,}.",
        )
    return torch.stack([torch.repeat_interleave(indptr.diff(), output_size=nnz).to(minor), minor])


def _positions(graph: Graph) -> Tensor:
    return positions_of(graph.key[1], graph.key[0], graph.num_src)


@cached
def _has_duplicate(graph: Graph) -> bool:
    return len(_positions(graph).unique()) < graph.num_edges


def _shape(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 0:
        raise bad_argument(f"A sparse matrix cannot have the shape {shape}.", "Give two sizes.")
    return int(shape[0]), int(shape[1])


def _expect_integers(indices: Tensor, device: torch.device) -> None:
    if indices.dtype not in (torch.int32, torch.int64) or indices.device != device:
        raise bad_argument(
            f"The indices are {indices.dtype} on {indices.device}.",
            f"Give int32 or int64 on {device}.",
        )
