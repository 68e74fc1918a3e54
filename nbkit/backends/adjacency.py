"""Checks for a graph that a caller gives as CSR arrays: `rowptr` and `col`."""

from __future__ import annotations

import torch
from torch import Tensor

from nbkit.errors import bad_argument


def expect_indices(**vectors: Tensor) -> None:
    for name, vector in vectors.items():
        if vector.dim() != 1 or vector.dtype not in (torch.int32, torch.int64):
            raise bad_argument(
                f"{name} has shape {tuple(vector.shape)} and type {vector.dtype}.",
                "Give a vector of int64.",
            )
    if len({vector.device for vector in vectors.values()}) > 1:
        places = ", ".join(f"{name} is on {vector.device}" for name, vector in vectors.items())
        raise bad_argument(f"{places}.", "Move them to one device.")


def expect_below(name: str, indices: Tensor, count: int, what: str = "nodes") -> None:
    if indices.numel() and not 0 <= int(indices.amin()) <= int(indices.amax()) < count:
        raise bad_argument(
            f"{name} runs from {int(indices.amin())} to {int(indices.amax())}, "
            f"but there are {count} {what}.",
            f"Number the {what} from 0 to {count - 1}.",
        )


def expect_csr(rowptr: Tensor, col: Tensor) -> None:
    expect_indices(rowptr=rowptr, col=col)
    degrees = rowptr[1:] - rowptr[:-1]
    if not len(rowptr) or rowptr[0] != 0 or rowptr[-1] != len(col) or (degrees < 0).any():
        raise bad_argument(
            f"rowptr does not rise from 0 to {len(col)}, the number of edges.",
            "Give the place in col at which each node's edges begin, and then the end.",
        )
    expect_below("col", col, len(degrees))


def edge_rows(rowptr: Tensor, col: Tensor) -> Tensor:
    """The row of each edge, once the whole graph has been checked."""
    expect_csr(rowptr, col)
    return torch.repeat_interleave(rowptr.diff().long(), output_size=len(col))
