"""The data loaders and samplers of DGL 0.5 to 0.9, on today's."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.dataloading import BlockSampler, DataLoader, NeighborSampler
from dgl.utils import recursive_apply

from nbkit.hooks.patches import Patches

PATCHES = Patches("Run samplers written for DGL 0.5 to 0.9.")

_OLD_ARGUMENTS = {
    "g": "graph",
    "nids": "indices",
    "eids": "indices",
    "block_sampler": "graph_sampler",
}
_EDGE_OPTIONS = "exclude", "reverse_eids", "reverse_etypes", "negative_sampler"


def _by_new_names(args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    named = {_OLD_ARGUMENTS.get(name, name): value for name, value in options.items()}
    named.update(zip(("graph", "indices", "graph_sampler", "device", "use_ddp", "ddp_seed"), args))
    graph = named["graph"]

    def as_ids(ids: Any) -> Any:
        return torch.as_tensor(ids, dtype=graph.idtype, device=graph.device)

    ids = named["indices"]
    named["indices"] = (
        {k: as_ids(v) for k, v in ids.items()} if hasattr(ids, "items") else as_ids(ids)
    )
    return named


class NodeDataLoader(DataLoader):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(**_by_new_names(args, options))


class EdgeDataLoader(DataLoader):  # type: ignore[misc]
    def __init__(self, *args: Any, g_sampling: Any = None, **options: Any) -> None:
        named = _by_new_names(args, options)
        of_edges = {name: named.pop(name) for name in _EDGE_OPTIONS if name in named}
        if of_edges.get("reverse_eids") is not None:
            device = named["graph"].device
            of_edges["reverse_eids"] = recursive_apply(
                of_edges["reverse_eids"], lambda x: x.to(device)
            )
        sampler = named["graph_sampler"]
        if isinstance(sampler, BlockSampler):
            sampler = sampler if g_sampling is None else _OnAnotherGraph(sampler, g_sampling)
            named["graph_sampler"] = dgl.dataloading.as_edge_prediction_sampler(sampler, **of_edges)
        super().__init__(**named)


class _OnAnotherGraph(BlockSampler):  # type: ignore[misc]
    """`g_sampling`: the neighbours come from one graph, and the edges to predict from another."""

    def __init__(self, sampler: Any, graph: Any) -> None:
        super().__init__()
        self.sampler, self.graph = sampler, graph

    def sample(self, g: Any, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        return self.sampler.sample(self.graph, seed_nodes)


@PATCHES.around(NeighborSampler, "__init__")
def _new_neighbor_sampler(original: Any, sampler: Any, *args: Any, **options: Any) -> None:
    original(sampler, *args, **options)
    if isinstance(sampler.edge_dir, bool):  # the second argument was `replace`
        sampler.replace, sampler.edge_dir, sampler.prob = sampler.edge_dir, "in", None
    if any(fanout is None for fanout in sampler.fanouts):  # it meant all neighbours
        sampler.fanouts = [-1 if fanout is None else fanout for fanout in sampler.fanouts]


# A sampler of one's own gave BlockSampler a number of layers, and defined `sample_frontier`.


@PATCHES.around(BlockSampler, "__init__")
def _new_block_sampler(original: Any, sampler: Any, *args: Any, **options: Any) -> None:
    layers = args[0] if args else options.get("num_layers")
    if isinstance(layers, int):
        sampler.num_layers, args, options = layers, (), {}
    original(sampler, *args, **options)


@PATCHES.around(BlockSampler, "sample_blocks")
def _sample_blocks(
    original: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    if not hasattr(sampler, "sample_frontier"):
        return original(sampler, g, seed_nodes, exclude_eids)
    blocks: list[Any] = []
    nodes = seed_nodes
    for layer in reversed(range(sampler.num_layers)):
        frontier = sampler.sample_frontier(layer, g, nodes)
        if exclude_eids is not None:
            frontier = dgl.sampling.utils.EidExcluder(exclude_eids)(frontier)
        blocks.insert(0, dgl.to_block(frontier, nodes))
        if dgl.EID in frontier.edata:
            blocks[0].edata[dgl.EID] = frontier.edata[dgl.EID]
        nodes = blocks[0].srcdata[dgl.NID]
    return nodes, seed_nodes, blocks
