"""The trainer's weighted sparse product, beside torch's CSR product."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from nbkit.backends.families.training import Training
from nbkit.backends.locality import arranged
from nbkit.bench.peers import Peers, Run, csr_peer, csr_product, csr_tensor
from nbkit.bench.timing import Timing, time_functions
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.train.config import Settings

TURN_SECONDS = 0.05


def time_products(
    data: Dataset, backend: Training, peers: Peers, widths: Sequence[int], rounds: int
) -> Iterator[tuple[int, list[Timing]]]:
    """nbkit has the nodes in the trainer's order, and the peer has them as they were given."""
    device, adjacency, peer = backend.device, data.adjacency(), csr_peer(backend.device)
    graph, order = arranged(adjacency, len(data.users), Settings.recdim, device)
    rows = torch.from_numpy(order).to(device)
    matrices = peers.working({peer: partial(csr_tensor, adjacency, device)})

    def ours(x: Tensor, out: Tensor) -> Tensor:
        backend.spmm(graph, x, out)
        return out

    for width in widths:
        x = torch.randn(data.nodes, width, device=device)
        theirs = peers.running({name: csr_product(matrix, x) for name, matrix in matrices.items()})
        contenders: dict[str, Run] = {
            "nbkit": partial(ours, x[rows], torch.empty_like(x)),
            **theirs,
        }
        in_order = {peer: lambda answer: answer[rows]}
        yield width, time_functions(contenders, device, rounds, TURN_SECONDS, in_order)
