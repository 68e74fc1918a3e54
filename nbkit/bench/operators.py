"""The graph operators, forward, beside each peer's best way to the same answer."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from scipy.sparse import csr_matrix

from nbkit import ops
from nbkit.bench.peers import Peers, Run, csr_peer, csr_product, csr_tensor
from nbkit.bench.timing import Timing, time_functions
from nbkit.graph import Graph


def time_operators(
    adjacency: csr_matrix, width: int, device: torch.device, peers: Peers, rounds: int
) -> Iterator[tuple[str, list[Timing]]]:
    """`adjacency` is symmetric and in CSR, so a peer that wants rows takes it as it stands."""
    graph = Graph.from_scipy(adjacency, device=device)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(graph.num_src, width, generator=generator).to(device)
    logits = torch.randn(graph.num_edges, 1, generator=generator).to(device)
    w = torch.from_numpy(adjacency.data)[:, None].to(device)
    cases: dict[str, dict[str, Run]] = {
        "copy_u_sum": {"nbkit": lambda: ops.gspmm(graph, "copy_lhs", "sum", x)},
        "u_mul_e_sum": {"nbkit": lambda: ops.gspmm(graph, "mul", "sum", x, w)},
        "copy_u_max": {"nbkit": lambda: ops.gspmm(graph, "copy_lhs", "max", x)},
        "u_dot_v": {"nbkit": lambda: ops.gsddmm(graph, "dot", x, x)},
        "edge_softmax": {"nbkit": lambda: ops.edge_softmax(graph, logits)},
    }
    src, dst = graph.edges()

    if dgl := peers.dgl:
        theirs = dgl.graph((src, dst), num_nodes=len(x), idtype=torch.int32)
        cases["copy_u_sum"]["dgl"] = lambda: dgl.ops.copy_u_sum(theirs, x)
        cases["u_mul_e_sum"]["dgl"] = lambda: dgl.ops.u_mul_e_sum(theirs, x, w)
        cases["copy_u_max"]["dgl"] = lambda: dgl.ops.copy_u_max(theirs, x)
        cases["u_dot_v"]["dgl"] = lambda: dgl.ops.u_dot_v(theirs, x, x)
        cases["edge_softmax"]["dgl"] = lambda: dgl.ops.edge_softmax(theirs, logits)
    name = csr_peer(device)
    if matrices := peers.working(
        {name: lambda: [csr_tensor(m, device) for m in (adjacency, adjacency.sign())]}
    ):
        weighted, plain = matrices[name]
        cases["copy_u_sum"][name] = csr_product(plain, x)
        cases["u_mul_e_sum"][name] = csr_product(weighted, x)
        cases["u_dot_v"]["sampled_addmm"] = lambda: torch.sparse.sampled_addmm(
            plain, x, x.T, beta=0
        ).values()
    if pyg := peers.pyg:
        cases["copy_u_max"]["pyg"] = (
            (lambda: pyg.utils.spmm(plain, x, "max"))
            if device.type == "cpu"  # torch has a sparse max on the CPU only
            else (lambda: pyg.utils.scatter(x[src], dst, 0, len(x), "max"))
        )
        cases["edge_softmax"]["pyg"] = lambda: pyg.utils.softmax(logits, dst, num_nodes=len(x))

    for operator, contenders in cases.items():
        yield operator, time_functions(peers.running(contenders, operator), device, rounds)
