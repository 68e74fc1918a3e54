"""Graph partitioning by METIS, from the pymetis package. It runs on the host."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from torch import Tensor

from nbkit.backends.adjacency import edge_rows
from nbkit.errors import bad_argument, error


def metis(
    rowptr: Tensor,
    col: Tensor,
    num_parts: int,
    node_weight: Tensor | None = None,
    edge_weight: Tensor | None = None,
    recursive: bool = False,
) -> Tensor:
    """The part of each node.

    METIS may crash unless the graph is undirected and has no self-loops, repeated edges or edges of
    weight zero, so any other graph is first made so.
    """
    try:
        import pymetis
    except ModuleNotFoundError:
        summary = "Partitioning needs METIS, and pymetis is not installed in this Python."
        raise error("not-installed", summary, "Run `pip install pymetis`.") from None
    if num_parts < 1:
        raise bad_argument(f"The number of parts is {num_parts}.", "Ask for at least one.")
    device, rowptr, col, count = rowptr.device, rowptr.cpu(), col.cpu(), len(rowptr) - 1
    rows, columns = edge_rows(rowptr, col).numpy(), col.numpy()
    node_weights = _weights("node_weight", node_weight, count)
    weights = _weights("edge_weight", edge_weight, len(col)) * (rows != columns)
    if num_parts == 1 or count == 0:
        return torch.zeros(count, dtype=rowptr.dtype, device=device)

    graph = sp.csr_matrix((weights, (rows, columns)), shape=(count, count))
    graph = graph.maximum(graph.T)  # which also drops the zeros
    starts, neighbors = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    arrays: dict[str, Any] = {"xadj": starts, "adjncy": neighbors}
    if hasattr(pymetis, "CSRAdjacency"):  # from 2025.2, which deprecates the keywords above
        arrays = {"adjacency": pymetis.CSRAdjacency(starts, neighbors)}
    _, parts = pymetis.part_graph(
        num_parts,
        **arrays,
        vweights=None if node_weight is None else node_weights,
        eweights=None if edge_weight is None else graph.data,
        recursive=recursive,
    )
    return torch.from_numpy(np.array(parts)).to(device, rowptr.dtype)


def _weights(name: str, given: Tensor | None, count: int) -> NDArray[np.int64]:
    if given is None:
        return np.ones(count, dtype=np.int64)
    if given.shape != (count,) or given.is_floating_point() or (given < 0).any():
        raise bad_argument(
            f"{name} must be {count} integers, none negative, but it has shape "
            f"{tuple(given.shape)} and type {given.dtype}.",
            "METIS takes integer weights: scale and round them.",
        )
    return given.cpu().numpy().astype(np.int64)
