"""PyG's own layers, forward and backward, fused and as PyG runs them."""

from __future__ import annotations

import importlib
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit.bench.layers import HEADS, MOLECULES, molecules
from nbkit.bench.memory import peak_megabytes
from nbkit.bench.timing import Timing, difference, time_in_turns
from nbkit.hooks import registry
from nbkit.hooks.notices import ANNOUNCED
from nbkit.pyg_bridge.library import LIBRARY, refusal

BATCHES = 32  # of molecules, that take turns; more than the graph cache would keep

Batch = tuple[Tensor, Tensor]  # features and edge_index


def time_pyg_layers(
    adjacency: csr_matrix,
    width: int,
    device: torch.device,
    rounds: int,
    only: Collection[str] | None = None,
) -> Iterator[tuple[str, list[Timing]]]:
    """On the graph, and then on a new batch of molecules each step. `only` names layers."""
    entries, generator = adjacency.tocoo(), torch.Generator().manual_seed(0)
    edges = torch.stack([torch.from_numpy(entries.row), torch.from_numpy(entries.col)]).long()

    def batch(edges: Tensor, nodes: int) -> Batch:
        x = torch.randn(nodes, width, generator=generator)
        return x.to(device).requires_grad_(), edges.to(device)

    small = [batch(*molecules(MOLECULES, generator)) for _ in range(BATCHES)]
    cases = {
        "": [batch(edges, adjacency.shape[0])],
        f", {MOLECULES} new molecules": small,
    }
    for label, batches in cases.items():
        for name, layer in layers(width).items():
            if only is None or name in only:
                yield f"{name}{label}", time_layer(layer.to(device), batches, rounds)


def why_untimed(device: torch.device) -> str | None:
    """PyG must have been imported."""
    if device.type not in ("cpu", "cuda"):
        return "PyG's own softmax leaves this device"
    return refusal()


def time_layer(layer: Any, batches: Sequence[Batch], rounds: int) -> list[Timing]:
    """A step takes the next batch. The peak is of a step whose graph has been seen before."""

    def turn(name: str, repeats: int) -> Callable[[], None]:
        LIBRARY.patcher.switch(on=name == "nbkit")

        def run() -> None:
            for batch in itertools.islice(in_turn[name], repeats):
                gradient(layer, *batch)

        return run

    answers, peaks = {}, {}
    in_turn = {name: itertools.cycle(batches) for name in ("nbkit", "pyg")}
    with fusion() as switch:
        for name in in_turn:
            switch(name == "nbkit")
            step = partial(gradient, layer, *batches[0])
            answers[name], peaks[name] = step(), peak_megabytes(step)
        ours = answers["nbkit"]
        errors = {name: difference(answer, ours, ours) for name, answer in answers.items()}
        turns = {name: partial(turn, name) for name in in_turn}
        timings = time_in_turns(turns, errors, ours.device, rounds, 0.1)
    return [replace(timing, peak_mb=peaks[timing.name]) for timing in timings]


def layers(width: int) -> dict[str, Any]:
    nn, per_head = importlib.import_module("torch_geometric.nn"), -(-width // HEADS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        linear = partial(torch.nn.Linear, width, width)
        made = [
            *(kind(width, per_head, HEADS) for kind in (nn.GATv2Conv, nn.GATConv)),
            nn.TransformerConv(width, per_head, HEADS),
            nn.GCNConv(width, width),
            nn.LGConv(),
            nn.SAGEConv(width, width),
            nn.GINConv(torch.nn.Sequential(linear(), torch.nn.SiLU(), linear())),
        ]
    return {type(layer).__name__: layer for layer in made}


def gradient(layer: Any, x: Tensor, edges: Tensor) -> Tensor:
    """Of the features. It depends on the result too, which is what is passed backward."""
    out = layer(x, edges)
    return torch.autograd.grad(out, [x, *layer.parameters()], out.detach())[0]


@contextmanager
def fusion() -> Iterator[Callable[[bool], None]]:
    """Yields the switch of the fusion, and then leaves it as it was found."""
    os.environ[ANNOUNCED] = " ".join({*os.environ.get(ANNOUNCED, "").split(), "pyg"})
    with registry.enabled(LIBRARY):
        was_on = LIBRARY.patcher.on
        try:
            yield LIBRARY.patcher.switch
        finally:
            LIBRARY.patcher.switch(was_on)
