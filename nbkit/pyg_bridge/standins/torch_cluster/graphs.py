"""torch_cluster's functions on graphs. They are TorchScript, so they call through `torch.ops`."""

from typing import Optional, Union

import torch
from torch import Tensor

from nbkit.ops import matching
from nbkit.ops.walks import Bias, random_walks
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("torch_cluster")
_OPERATORS.define("graclus(Tensor rowptr, Tensor col, Tensor? weight) -> Tensor")(matching.graclus)


@_OPERATORS.define(
    "random_walk(Tensor rowptr, Tensor col, Tensor start, int walk_length, float p, float q) "
    "-> (Tensor, Tensor)"
)
def _walks(
    rowptr: Tensor, col: Tensor, start: Tensor, walk_length: int, p: float, q: float
) -> tuple[Tensor, Tensor]:
    """torch_cluster tries a rejected step again under each later rule, the outward one last. So a
    step weighs the most of the rules that it meets, which is node2vec only if q >= max(p, 1)."""
    outward, near, back, _ = Bias.node2vec(p, q)
    bias = Bias(outward, max(near, outward), max(back, outward), max(back, near, outward))
    return random_walks(rowptr, col, start, walk_length, bias)


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: Optional[int] = None,
    return_edge_indices: bool = False,
) -> Union[Tensor, tuple[Tensor, Tensor]]:
    """A walk from each of `start`. `coalesced=False` promises that `row` is already sorted."""
    if num_nodes is None:
        num_nodes = int(torch.cat([row, col, start]).amax()) + 1
    if coalesced:
        order = torch.argsort(col, stable=True)
        order = order[torch.argsort(row[order], stable=True)]
        row, col = row[order], col[order]
    walks: tuple[Tensor, Tensor] = torch.ops.torch_cluster.random_walk(
        _rowptr(row, num_nodes), col, start, walk_length, p, q
    )
    if return_edge_indices:
        return walks
    return walks[0]


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Optional[Tensor] = None, num_nodes: Optional[int] = None
) -> Tensor:
    """Pair each node with a random neighbor, or its heaviest. A pair has its lower number."""
    if num_nodes is None:
        num_nodes = int(torch.cat([row, col]).amax()) + 1
    edges = (row != col).nonzero()[:, 0]
    if weight is None:
        edges = edges[torch.randperm(len(edges), device=torch.device("cpu")).to(row.device)]
    elif weight.shape != row.shape:
        raise IndexError("weight needs one entry for each edge.")
    rows, order = row[edges].sort()  # unstable, as torch_cluster's is, so a seed gives its result
    edges = edges[order]
    clusters: Tensor = torch.ops.torch_cluster.graclus(
        _rowptr(rows, num_nodes), col[edges], None if weight is None else weight[edges]
    )
    return clusters


def _rowptr(row: Tensor, num_nodes: int) -> Tensor:
    if bool((row[1:] < row[:-1]).any()):
        raise ValueError("row is not sorted. Pass coalesced=True to have it sorted.")
    if len(row) > 0 and (int(row[0]) < 0 or int(row[-1]) >= num_nodes):
        raise RuntimeError("row must number the nodes from 0 to num_nodes - 1.")
    return torch.searchsorted(row.contiguous(), torch.arange(num_nodes + 1, device=row.device))
