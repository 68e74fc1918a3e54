"""Neighbour sampling under DGL's and PyG's loaders, beside DGL's own sampler and pyg-lib.

Samples are random, so the contenders must agree only on how many edges each seed gets.
"""

from __future__ import annotations

import importlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from nbkit import dgl_bridge
from nbkit.backends.family import CPU
from nbkit.bench.peers import Peers, peers_on
from nbkit.bench.timing import Timing, difference, time_in_turns
from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.ops.sampling import Adjacency
from nbkit.pyg_bridge.standins.neighborhoods import ONLY, Neighborhood, Relation

SEEDS, FANOUTS = 512, [10, 10, 10]
BATCHES = 32  # that take turns, so that no batch's edges stay in the cache

Sample = Callable[[Tensor], Any]


def time_samplers(
    adjacency: csr_matrix, device: torch.device, peers: Peers, rounds: int
) -> Iterator[tuple[str, list[Timing]]]:
    """nbkit's graph is on `device` for DGL. Both peers, and PyG's loader, sample on the host."""
    entries, nodes = adjacency.tocoo(), adjacency.shape[0]
    edges = torch.stack([torch.from_numpy(entries.row), torch.from_numpy(entries.col)]).long()
    order = torch.randperm(nodes, generator=torch.Generator().manual_seed(0))
    batches = list(order.split(SEEDS)[: min(max(nodes // SEEDS, 1), BATCHES)])
    with peers_on(CPU) as host, torch.random.fork_rng(devices=[]):
        if host.dgl:
            yield "DGL's NeighborSampler", _dgl(host.dgl, edges, nodes, batches, device, rounds)
        if host.pyg:
            yield "PyG's NeighborLoader", _pyg(host.pyg, edges, nodes, batches, peers, rounds)


def _dgl(
    dgl: Any, edges: Tensor, nodes: int, batches: list[Tensor], device: torch.device, rounds: int
) -> list[Timing]:
    def sample_on(where: torch.device) -> Sample:
        graph = dgl.graph(tuple(edges), num_nodes=nodes).to(where)
        sampler = dgl.dataloading.NeighborSampler(FANOUTS)
        return lambda seeds: sampler.sample(graph, seeds.to(where))[2]

    def switch(name: str) -> None:
        PATCHER.switch(on=name == "nbkit")

    def counts(blocks: Any) -> Tensor:
        degrees: Tensor = blocks[-1].in_degrees()
        return degrees

    with dgl_bridge.unbridged():  # which puts back the state that it found
        theirs = sample_on(CPU)
        switch("nbkit")
        contenders = {"nbkit": sample_on(device), "dgl": theirs}
        return _timed(contenders, counts, batches, device, rounds, switch)


def _pyg(
    pyg: Any, edges: Tensor, nodes: int, batches: list[Tensor], peers: Peers, rounds: int
) -> list[Timing]:
    """The stand-in and pyg-lib cannot both be imported, so its work is called directly."""
    data = pyg.data.Data(edge_index=edges, num_nodes=nodes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that pyg-lib is missing
        sampler = pyg.sampler.NeighborSampler(data, FANOUTS)

    def as_the_stand_in(seeds: Tensor, seed_time: None = None) -> Any:
        relation = Relation(ONLY, ONLY, Adjacency(sampler.colptr, sampler.row), FANOUTS)
        found = Neighborhood([ONLY], {ONLY: relation}, {ONLY: seeds}).grow(len(FANOUTS), False)
        col, row, ids = found.edges(ONLY)
        by_hop = found.nodes_by_hop[ONLY], found.edges_by_hop(ONLY)
        return pyg.sampler.SamplerOutput(found.nodes[ONLY], row, col, ids, None, *by_hop)

    def counts(batch: Any) -> Tensor:
        return torch.bincount(batch.edge_index[1], minlength=batch.batch_size)[: batch.batch_size]

    sampler._sample = as_the_stand_in
    contenders = {"nbkit": pyg.loader.NeighborLoader(data, FANOUTS, neighbor_sampler=sampler)}
    if pyg.typing.WITH_PYG_LIB and importlib.import_module("pyg_lib").__name__ == "pyg_lib":
        contenders["pyg-lib"] = pyg.loader.NeighborLoader(data, FANOUTS)
    else:
        peers.absent["pyg-lib"] = "the compiled package is not installed"
    return _timed(contenders, counts, batches, CPU, rounds)


def _timed(
    contenders: dict[str, Sample],
    counts: Callable[[Any], Tensor],
    batches: list[Tensor],
    device: torch.device,
    rounds: int,
    switch: Callable[[str], None] = lambda name: None,
) -> list[Timing]:
    def turn(name: str, seeds: Iterator[Tensor], repeats: int) -> Callable[[], None]:
        switch(name)

        def run() -> None:
            for batch in itertools.islice(seeds, repeats):
                contenders[name](batch)

        return run

    answers = {}
    for name, sample in contenders.items():
        switch(name)
        answers[name] = counts(sample(batches[0])).cpu().float()
    errors = {name: difference(each, *[answers["nbkit"]] * 2) for name, each in answers.items()}
    turns = {name: partial(turn, name, itertools.cycle(batches)) for name in contenders}
    return time_in_turns(turns, errors, device, rounds, 0.1)
