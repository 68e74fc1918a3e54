"""Where a sparse matrix has entries. Matrices that differ only in their values share one pattern,
and with it the sorted edges that the kernels read."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Optional, TypeVar

import torch
from torch import Tensor

from nbkit.errors import bad_argument
from nbkit.graph import Graph, outside_transforms, unwrapped

Result = TypeVar("Result")
Compression = tuple[Tensor, Tensor, Optional[Tensor]]  # indptr, indices, and the entries' order


def derived(compute: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a pattern's method until torch writes to the tensors that the pattern came from."""

    @functools.wraps(compute)
    def lookup(pattern: Pattern, *args: Hashable) -> Result:
        results: dict[Hashable, Result] = pattern.cache()
        key = compute.__name__, *args
        if key not in results:
            with outside_transforms(), torch.inference_mode(False):
                results[key] = compute(pattern, *args)
        return results[key]

    return lookup


class Pattern(ABC):
    """As in DGL, it shares the memory of the index tensors that it is given."""

    def __init__(
        self, shape: Sequence[int], nnz: int, device: torch.device, *given: Tensor
    ) -> None:
        if len(shape) != 2 or min(shape) < 0:
            raise bad_argument(f"A sparse matrix cannot have the shape {shape}.", "Give two sizes.")
        for each in given:
            if each.dtype not in (torch.int32, torch.int64) or each.device != device:
                raise bad_argument(
                    f"The indices are {each.dtype} on {each.device}.",
                    f"Give int32 or int64 on {device}.",
                )
        self.shape, self.nnz, self.device = (int(shape[0]), int(shape[1])), nnz, device
        self.idtype = given[-1].dtype if given else torch.int64
        # Of the accelerators, only GPUs are known to sort integers well.
        self.sorter = device if device.type == "cuda" else torch.device("cpu")
        self.given = [unwrapped(each) for each in given]
        self._versions: list[int] = []
        self._cache: dict[Hashable, Any] = {}

    def cache(self) -> dict[Hashable, Any]:
        versions = [each._version for each in self.given if not each.is_inference()]
        if versions != self._versions:
            self._versions, self._cache = versions, {}
        return self._cache

    @abstractmethod
    def indices(self) -> Tensor:
        """[2, nnz]: the row and the column of each entry."""

    @abstractmethod
    def transposed(self) -> Pattern: ...

    @derived
    def graph(self) -> Graph:
        """Each entry is an edge from its column to its row. Making it validates the indices."""
        row, column = self.indices()
        try:
            return Graph(column, row, self.shape[1], self.shape[0])
        except ValueError:
            raise bad_argument(
                f"The indices do not fit a sparse matrix of the shape {self.shape}.",
                "Number rows and columns from 0, and give a shape above the largest of each, "
                "with sizes below 2**31.",
            ) from None

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """The validated rows and columns, as int64 on `sorter`."""
        column, row = self.graph().key.to(self.sorter).long()
        return row, column

    @derived
    def compressed(self, dim: int) -> Compression:
        """CSR for dim 0 and CSC for dim 1. An order of None means that of the values."""
        end, other = ("v", "u") if dim == 0 else ("u", "v")
        rows = self.graph().rows(end)
        parts = rows.offsets, rows.index(other), rows.index("e")
        indptr, indices, order = (part.to(self.idtype, copy=True) for part in parts)
        return indptr, indices, order

    def positions(self) -> Tensor:
        """Each entry's place in the dense matrix, counted row by row."""
        row, column = self.coordinates()
        return row * self.shape[1] + column

    def at(self, positions: Tensor) -> Coo:
        """The pattern of this shape with entries at `positions`."""
        indices = torch.stack([positions // self.shape[1], positions % self.shape[1]])
        return Coo(indices.to(self.device), self.shape)

    @derived
    def has_duplicate(self) -> bool:
        return len(self.positions().unique()) < self.nnz


class Coo(Pattern):
    def __init__(self, indices: Tensor, shape: Sequence[int]) -> None:
        if indices.dim() != 2 or len(indices) != 2:
            raise bad_argument(
                f"The indices have the shape {list(indices.shape)}.",
                "Give [2, nnz]: rows, columns.",
            )
        super().__init__(shape, indices.shape[1], indices.device, indices)

    @classmethod
    def of_graph(cls, graph: Graph, idtype: torch.dtype) -> Coo:
        """With indices of its own, and `graph` as its graph until they are written to."""
        pattern = cls(graph.key.flip(0).to(idtype), (graph.num_dst, graph.num_src))
        pattern.cache()[("graph",)] = graph
        return pattern

    def indices(self) -> Tensor:
        return self.given[0]

    @derived
    def transposed(self) -> Pattern:
        return Coo(self.given[0].flip(0), self.shape[::-1])


class Compressed(Pattern):
    """CSR if `dim` is 0, and CSC if it is 1."""

    def __init__(self, dim: int, indptr: Tensor, indices: Tensor, shape: Sequence[int]) -> None:
        super().__init__(shape, indices.numel(), indices.device, indptr, indices)
        self.dim = dim
        if indptr.shape != (self.shape[dim] + 1,) or indices.dim() != 1:
            raise bad_argument(
                f"indptr has the shape {list(indptr.shape)} and indices {list(indices.shape)}.",
                f"Give two vectors, with {self.shape[dim] + 1:,} entries in indptr.",
            )

    @derived
    def indices(self) -> Tensor:
        indptr, minor = self.given
        indptr = indptr.to(self.sorter).long()
        if bool((indptr[0] != 0) | (indptr[-1] != self.nnz) | (indptr.diff() < 0).any()):
            raise bad_argument(
                "indptr does not describe the indices.",
                f"It starts at 0, never falls, and ends at their number, {self.nnz:,}.",
            )
        major = torch.repeat_interleave(indptr.diff(), output_size=self.nnz).to(minor)
        return torch.stack([major, minor] if self.dim == 0 else [minor, major])

    def compressed(self, dim: int) -> Compression:
        return (self.given[0], self.given[1], None) if dim == self.dim else super().compressed(dim)

    @derived
    def transposed(self) -> Pattern:
        return Compressed(1 - self.dim, self.given[0], self.given[1], self.shape[::-1])


class Diagonal(Pattern):
    def __init__(self, shape: Sequence[int], device: torch.device) -> None:
        super().__init__(shape, int(min(shape)), device)

    @derived
    def indices(self) -> Tensor:
        return torch.arange(self.nnz, device=self.device).repeat(2, 1)

    def compressed(self, dim: int) -> Compression:
        indptr = torch.arange(self.shape[dim] + 1, device=self.device).clamp(max=self.nnz)
        return indptr, torch.arange(self.nnz, device=self.device), None

    def transposed(self) -> Pattern:
        return Diagonal(self.shape[::-1], self.device)

    def has_duplicate(self) -> bool:
        return False


def axis(dim: int) -> int:
    if dim not in (0, 1):
        raise bad_argument(f"dim cannot be {dim!r}.", "Use 0 or 1.")
    return int(dim)
