"""A SparseTensor as a graph: random walks, and two ways to renumber its nodes."""

from typing import Optional

import torch
from torch import Tensor

from nbkit.pyg_bridge.standins.torch_sparse.methods import to_scipy
from nbkit.pyg_bridge.standins.torch_sparse.slicing import permute
from nbkit.pyg_bridge.standins.torch_sparse.tensor import SparseTensor


def random_walk(src: SparseTensor, start: Tensor, walk_length: int) -> Tensor:
    rowptr, col, _ = src.csr()
    walks: Tensor = torch.ops.torch_sparse.random_walk(rowptr, col, start, walk_length)
    return walks


def partition(
    src: SparseTensor,
    num_parts: int,
    recursive: bool = False,
    weighted: bool = False,
    node_weight: Optional[Tensor] = None,
    balance_edge: bool = False,
) -> tuple[SparseTensor, Tensor, Tensor]:
    """The matrix with each of METIS's parts together, where each part begins, and the nodes' old
    numbers."""
    assert num_parts >= 1, "Ask for at least one part."
    if num_parts == 1:
        bounds = torch.tensor([0, src.size(0)], device=src.device())
        return src, bounds, torch.arange(src.size(0), device=src.device())
    if balance_edge:
        if node_weight is not None:
            raise ValueError("Give node_weight or balance_edge, not both.")
        node_weight = src.storage.colcount()
    rowptr, col, value = src.csr()
    weights = _integers(value if weighted else None)
    parts = torch.ops.torch_sparse.partition2(
        rowptr, col, weights, _integers(node_weight), num_parts, recursive
    )
    parts, order = parts.sort(stable=True)
    return permute(src, order), torch.ops.torch_sparse.ind2ptr(parts, num_parts), order


def _integers(weights: Optional[Tensor]) -> Optional[Tensor]:
    """METIS takes integers. As in torch_sparse, the least of real weights counts almost as 0."""
    if weights is None or weights.numel() == 0:
        return None
    weights = weights.detach().cpu().flatten()
    if not weights.is_floating_point():
        return weights
    excess = weights.double() - weights.min()
    return (excess / excess.max() * 1000).long() + 1 if bool(excess.any()) else None


def reverse_cuthill_mckee(
    src: SparseTensor, is_symmetric: Optional[bool] = None
) -> tuple[SparseTensor, Tensor]:
    """The matrix, made symmetric and renumbered for a small bandwidth, and the old numbers."""
    from scipy.sparse import csgraph  # it loads all of scipy.linalg

    if not (src.is_symmetric() if is_symmetric is None else is_symmetric):
        src = src.to_symmetric()
    found = csgraph.reverse_cuthill_mckee(to_scipy(src.set_value(None), "csr"), symmetric_mode=True)
    order = torch.tensor(found.copy(), dtype=torch.int64, device=src.device())
    return permute(src, order), order
