"""DGL's own layers, forward and backward, through the bridge and on DGL's kernels."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit import dgl_bridge
from nbkit.bench.timing import Timing, difference, time_in_turns
from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.ops.graph_cache import settle

HEADS = 4
SMALL_NODES, SMALL_EDGES = 100, 1000

Step = Callable[[], Tensor]


def time_layers(
    adjacency: csr_matrix, width: int, device: torch.device, rounds: int
) -> Iterator[tuple[str, list[Timing]]]:
    """The bridge must be enabled, and DGL's own kernels must work on `device`."""
    entries, generator = adjacency.tocoo(), torch.Generator().manual_seed(0)
    large = torch.stack([torch.from_numpy(entries.row), torch.from_numpy(entries.col)]).long()
    small = torch.randint(SMALL_NODES, (2, SMALL_EDGES), generator=generator)
    cases = (
        ("", large, adjacency.shape[0], False),
        (f", {SMALL_NODES} nodes", small, SMALL_NODES, False),
        (f", {SMALL_NODES} nodes, new each step", small, SMALL_NODES, True),
    )
    for label, edges, nodes, renewed in cases:
        x = torch.randn(nodes, width, generator=generator).to(device).requires_grad_()
        weights = torch.rand(edges.shape[1], generator=generator).to(device)
        for name, (layer, options) in _layers(width, weights).items():
            step_on = partial(_step, layer.to(device), x, options, edges.to(device), renewed)
            yield (
                f"{name}{label}",
                time_steps({"nbkit": step_on(), "dgl": step_on()}, device, rounds),
            )


def time_steps(steps: dict[str, Step], device: torch.device, rounds: int) -> list[Timing]:
    """The step named nbkit runs with the bridge, and the other with every patch taken out."""

    def turn(name: str, repeats: int) -> Callable[[], None]:
        switch(name)

        def run() -> None:
            for _ in range(repeats):
                steps[name]()

        return run

    def switch(name: str) -> None:
        PATCHER.switch(on=name == "nbkit")

    with dgl_bridge.unbridged():  # which puts back the state that it found
        answers = {}
        for name, step in steps.items():
            switch(name)
            answers[name] = step()
        ours = answers["nbkit"]
        errors = {name: difference(answer, ours, ours) for name, answer in answers.items()}
        return time_in_turns(
            {name: partial(turn, name) for name in steps}, errors, device, rounds, 0.1
        )


def _layers(width: int, weights: Tensor) -> dict[str, tuple[Any, dict[str, Tensor]]]:
    nn = importlib.import_module("dgl.nn")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        convolution = nn.GraphConv(width, width, allow_zero_in_degree=True)
        attention = nn.GATConv(width, -(-width // HEADS), HEADS, allow_zero_in_degree=True)
        return {
            "GATConv": (attention, {}),
            "weighted GraphConv": (convolution, {"edge_weight": weights}),
            "GraphConv": (convolution, {}),
            "SAGEConv pool": (nn.SAGEConv(width, width, "pool"), {}),
        }


def _step(layer: Any, x: Tensor, options: dict[str, Tensor], edges: Tensor, renewed: bool) -> Step:
    """Each contender has a graph of its own, so neither gains by what the other has cached."""
    make = partial(importlib.import_module("dgl").graph, tuple(edges), num_nodes=len(x))
    graph = make()
    with dgl_bridge.rerouting(on=True):  # as it would be after its first few steps
        settle(graph._graph.get_relation_graph(0))

    def step() -> Tensor:
        out = layer(make() if renewed else graph, x, **options)
        return torch.autograd.grad(out, [x, *layer.parameters()], out.detach())[0]

    return step
