"""PyG's layers, fused on the device, against PyG's own code on the CPU."""

from __future__ import annotations

import copy
import importlib
import importlib.util

import torch

from nbkit.bench import graphs
from nbkit.bench.pyg_layers import fusion, gradient, layers, time_pyg_layers, why_untimed
from nbkit.bench.results import table_of
from nbkit.bench.timing import difference
from nbkit.pyg_bridge.library import refusal
from nbkit.validate.layers import BYTES_A_PAIR, EDGES, NODES, TOLERANCE, WIDTH
from nbkit.validate.stage import PASSED, SKIPPED, Job, Verdict, within
from nbkit.validate.timings import MOST_PAIRS, free_memory


def against_pyg(device: torch.device, job: Job) -> Verdict:
    if importlib.util.find_spec("torch_geometric") is None:
        return Verdict(SKIPPED, "PyG is not installed")
    with fusion() as switch:
        nn = importlib.import_module("torch_geometric.nn")
        if refused := refusal():
            return Verdict(SKIPPED, refused)
        from nbkit.pyg_bridge.fusion.decision import at_any_size  # it imports PyG

        torch.manual_seed(0)
        x, edges = torch.randn(NODES, WIDTH).requires_grad_(), torch.randint(NODES, (2, EDGES))
        cases, errors = {**layers(WIDTH), "SAGEConv max": nn.SAGEConv(WIDTH, WIDTH, "max")}, {}
        for name, layer in cases.items():
            switch(False)
            expected = gradient(layer, x, edges)
            switch(True)
            with at_any_size():
                ours = gradient(copy.deepcopy(layer).to(device), x.to(device), edges.to(device))
            errors[name] = difference(ours.cpu(), expected, expected)
    verdict = within(TOLERANCE, "Gradients against PyG's", errors)
    if verdict.status == PASSED and not why_untimed(device):
        pairs = min(MOST_PAIRS.get(device.type, 10**6), free_memory(device) // BYTES_A_PAIR)
        pairs, width, rounds, only = (300, 8, 1, ["LGConv"]) if job.small else (pairs, 64, 3, None)
        adjacency = graphs.named("heavy-tailed", pairs).adjacency()
        timed = dict(time_pyg_layers(adjacency, width, device, rounds, only))
        title = f"PyG's layers on {adjacency.nnz:,} edges, forward and backward"
        verdict.tables.append(table_of(title, timed))
    return verdict
