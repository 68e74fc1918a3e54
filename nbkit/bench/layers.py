"""DGL's own layers, forward and backward, through the bridge and on DGL's kernels."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit import dgl_bridge
from nbkit.bench.memory import peak_megabytes
from nbkit.bench.timing import Timing, difference, time_functions, time_in_turns
from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.ops.graph_cache import settle

HEADS = 4
SMALL_NODES, SMALL_EDGES = 100, 1000
MOLECULES = 128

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
        (f", {MOLECULES} new molecules each step", *molecules(MOLECULES, generator), True),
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


def time_fusion(
    adjacency: csr_matrix, width: int, device: torch.device, rounds: int
) -> Iterator[tuple[str, list[Timing]]]:
    """The attention layers, fused and on the bridge's separate kernels. Any device will do."""
    from nbkit.dgl_bridge.message_passing.routing import always_ours  # it imports DGL

    entries, generator = adjacency.tocoo(), torch.Generator().manual_seed(0)
    edges = torch.stack([torch.from_numpy(entries.row), torch.from_numpy(entries.col)]).long()
    x = torch.randn(adjacency.shape[0], width, generator=generator).to(device).requires_grad_()
    for name, layer in _attention_layers(width).items():
        step_with = partial(_step, layer.to(device), x, edges=edges.to(device), renewed=False)
        steps = {"nbkit": step_with({}), "not fused": step_with({"get_attention": True})}
        with always_ours():
            timings = time_functions(steps, device, rounds)
            peaks = [peak_megabytes(step) for step in steps.values()]
        yield name, [replace(timing, peak_mb=peak) for timing, peak in zip(timings, peaks)]


def molecules(count: int, generator: torch.Generator) -> tuple[Tensor, int]:
    """The edges and the number of nodes of a batch: branched chains of 15 to 35 atoms, with two
    more bonds that close rings."""
    bonds, nodes = [], 0
    for atoms in torch.randint(15, 36, (count,), generator=generator).tolist():
        later = torch.arange(1, atoms)
        earlier = (later - torch.randint(1, 4, later.shape, generator=generator)).clamp(min=0)
        rings = torch.randint(atoms, (2, 2), generator=generator)
        bonds.append(torch.cat([torch.stack([earlier, later]), rings], 1) + nodes)
        nodes += atoms
    one_way = torch.cat(bonds, 1)
    return torch.cat([one_way, one_way.flip(0)], 1), nodes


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
        answers, peaks = {}, {}
        for name, step in steps.items():
            switch(name)
            answers[name], peaks[name] = step(), peak_megabytes(step)
        ours = answers["nbkit"]
        errors = {name: difference(answer, ours, ours) for name, answer in answers.items()}
        turns = {name: partial(turn, name) for name in steps}
        timings = time_in_turns(turns, errors, device, rounds, 0.1)
    return [replace(timing, peak_mb=peaks[timing.name]) for timing in timings]


def _attention_layers(width: int) -> dict[str, Any]:
    nn, sizes = importlib.import_module("dgl.nn"), (width, -(-width // HEADS), HEADS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        names = "GATConv", "GATv2Conv", "DotGatConv"
        return {name: getattr(nn, name)(*sizes, allow_zero_in_degree=True) for name in names}


def _layers(width: int, weights: Tensor) -> dict[str, tuple[Any, dict[str, Any]]]:
    nn = importlib.import_module("dgl.nn")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        convolution = nn.GraphConv(width, width, allow_zero_in_degree=True)
        return {
            **{name: (layer, {}) for name, layer in _attention_layers(width).items()},
            "weighted GraphConv": (convolution, {"edge_weight": weights}),
            "GraphConv": (convolution, {}),
            "SAGEConv pool": (nn.SAGEConv(width, width, "pool"), {}),
        }


def _step(layer: Any, x: Tensor, options: dict[str, Any], edges: Tensor, renewed: bool) -> Step:
    """Each contender has a graph of its own, so neither gains by what the other has cached."""
    make = partial(importlib.import_module("dgl").graph, tuple(edges), num_nodes=len(x))
    graph = make()
    with dgl_bridge.rerouting(on=True):  # as it would be after its first few steps
        settle(graph._graph.get_relation_graph(0))

    def step() -> Tensor:
        out = layer(make() if renewed else graph, x, **options)
        out = out[0] if isinstance(out, tuple) else out
        return torch.autograd.grad(out, [x, *layer.parameters()], out.detach())[0]

    return step
