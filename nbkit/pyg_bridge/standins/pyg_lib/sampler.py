"""pyg_lib.sampler."""

from typing import NoReturn

import torch
from torch import Tensor

from nbkit.ops.walks import Bias, random_walks
from nbkit.pyg_bridge.standins.operators import Operators

_OPERATORS = Operators("pyg")


@_OPERATORS.define(
    "random_walk(Tensor rowptr, Tensor col, Tensor seed, int walk_length, float p, float q) "
    "-> Tensor"
)
def _walks(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float, q: float
) -> Tensor:
    return random_walks(rowptr, col, seed, walk_length, Bias.node2vec(p, q))[0]


def random_walk(
    rowptr: Tensor, col: Tensor, seed: Tensor, walk_length: int, p: float = 1.0, q: float = 1.0
) -> Tensor:
    """A walk from each of `seed`, with node2vec's `p` and `q`."""
    nodes: Tensor = torch.ops.pyg.random_walk(rowptr, col, seed, walk_length, p, q)
    return nodes


def neighbor_sample(*args: object, **options: object) -> NoReturn:
    """PyG uses no part of a pyg_lib that lacks this name."""
    raise NotImplementedError("nbkit's stand-in for pyg_lib does not support neighbor_sample.")
