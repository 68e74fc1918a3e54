"""DGL's layers and its sampling loader through the bridge, against DGL's own CPU kernels."""

from __future__ import annotations

import copy
import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

from nbkit import dgl_bridge
from nbkit.bench import graphs
from nbkit.bench.layers import time_fusion
from nbkit.bench.results import table_of
from nbkit.bench.timing import difference
from nbkit.display.report import Table
from nbkit.validate.stage import PASSED, SKIPPED, Job, Verdict, within
from nbkit.validate.timings import MOST_PAIRS, free_memory

TOLERANCE = 1e-3
NODES, EDGES, WIDTH = 200, 2000, 16
BYTES_A_PAIR = 8000  # twice what GATv2Conv takes for its two edges when it is not fused


def against_dgl(device: torch.device, job: Job) -> Verdict:
    if importlib.util.find_spec("dgl") is None:
        return Verdict(SKIPPED, "DGL is not installed")
    dgl_bridge.enable_dgl()
    dgl, nn = importlib.import_module("dgl"), importlib.import_module("dgl.nn")
    torch.manual_seed(0)
    graph = dgl.add_self_loop(dgl.graph(tuple(torch.randint(NODES, (2, EDGES))), num_nodes=NODES))
    x, mean = torch.randn(NODES, WIDTH), nn.SAGEConv(WIDTH, WIDTH, "mean")
    layers = {
        "GraphConv": nn.GraphConv(WIDTH, WIDTH),
        "GATConv": nn.GATConv(WIDTH, 4, num_heads=4),
        "SAGEConv pool": nn.SAGEConv(WIDTH, WIDTH, "pool"),
    }
    layers["GATConv"].attn_drop.register_forward_hook(lambda *_: None)  # keeps it from being fused
    if fuses := device.type in ("cpu", "cuda"):
        for name in ("GATConv", "GATv2Conv", "DotGatConv"):
            layers[f"fused {name}"] = getattr(nn, name)(WIDTH, 4, num_heads=4)
    errors = {name: _error(layer, graph.to(device), x) for name, layer in layers.items()}

    # As in DGL's GraphSAGE example, whose default is UVA wherever there is an accelerator.
    sampler, seeds = dgl.dataloading.NeighborSampler([5]), torch.arange(64, device=device)
    options = {"device": device, "batch_size": 64, "use_uva": device.type != "cpu"}
    sources, _, (block,) = next(iter(dgl.dataloading.DataLoader(graph, seeds, sampler, **options)))
    errors["a sampled block"] = _error(mean, block, x[sources.cpu()])
    verdict = within(TOLERANCE, "Results and gradients against DGL's", errors)
    if verdict.status == PASSED and fuses:
        verdict.tables.append(_fusion_timed(device, job))
    return verdict


def _fusion_timed(device: torch.device, job: Job) -> Table:
    pairs = min(MOST_PAIRS.get(device.type, 10**6), free_memory(device) // BYTES_A_PAIR)
    pairs, width, rounds = (300, 8, 1) if job.small else (pairs, 64, 3)
    adjacency = graphs.named("heavy-tailed", pairs).adjacency()
    with dgl_bridge.rerouting(on=True):
        cases = dict(time_fusion(adjacency, width, device, rounds))
    return table_of(f"Attention layers on {adjacency.nnz:,} edges, forward and backward", cases)


def _error(layer: Any, graph: Any, x: Tensor) -> float:
    from nbkit.dgl_bridge.message_passing.routing import (
        always_ours,  # imports DGL, which may be missing
    )

    def answers(on: Any) -> Tensor:
        features = x.clone().to(on.device).requires_grad_()
        out = copy.deepcopy(layer).to(on.device)(on, features)
        (gradient,) = torch.autograd.grad(out.square().sum(), features)
        return torch.cat([out.detach().flatten(), gradient.flatten()]).cpu()

    with dgl_bridge.rerouting(on=True), always_ours():
        ours = answers(graph)
    on_cpu = graph.to("cpu")
    with dgl_bridge.unbridged():
        expected = answers(on_cpu)
    return difference(ours, expected, expected)
