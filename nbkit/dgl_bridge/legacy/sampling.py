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
    vars(sampler).setdefault("num_layers", len(sampler.fanouts))
    if any(fanout is None for fanout in sampler.fanouts):  # it meant all neighbours
        sampler.fanouts = [-1 if fanout is None else fanout for fanout in sampler.fanouts]


# A sampler of one's own gave BlockSampler a number of layers, and defined `sample_frontier`.


@PATCHES.around(BlockSampler, "__init__")
def _new_block_sampler(original: Any, sampler: Any, *args: Any, **options: Any) -> None:
    layers = args[0] if args else options.get("num_layers")
    if isinstance(layers, int):
        sampler.num_layers, args, options = layers, (), {}
    original(sampler, *args, **options)


def _neighbors(
    sampler: Any, block_id: int, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    """What a subclass of MultiLayerNeighborSampler gets from `super().sample_frontier`."""
    options = {"edge_dir": sampler.edge_dir, "prob": sampler.prob, "replace": sampler.replace}
    fanout = sampler.fanouts[block_id]
    return g.sample_neighbors(seed_nodes, fanout, exclude_edges=exclude_eids, **options)


PATCHES.set(NeighborSampler, "sample_frontier", _neighbors)


@PATCHES.around(BlockSampler, "sample_blocks")
@PATCHES.around(NeighborSampler, "sample_blocks")
def _sample_blocks(
    original: Any, sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    frontier_of = getattr(sampler, "sample_frontier", None)
    if frontier_of is None or getattr(frontier_of, "__func__", None) is _neighbors:
        return original(sampler, g, seed_nodes, exclude_eids)
    blocks: list[Any] = []
    nodes = seed_nodes
    for layer in reversed(range(sampler.num_layers)):
        frontier = frontier_of(layer, g, nodes)
        if exclude_eids is not None:
            frontier = dgl.sampling.utils.EidExcluder(exclude_eids)(frontier)
        blocks.insert(0, dgl.to_block(frontier, nodes))
        if dgl.EID in frontier.edata:
            blocks[0].edata[dgl.EID] = frontier.edata[dgl.EID]
        nodes = blocks[0].srcdata[dgl.NID]
    return nodes, seed_nodes, blocks


@PATCHES.around(BlockSampler, "assign_lazy_features")
def _with_nodes(original: Any, sampler: Any, result: Any) -> Any:
    """Until 0.8, a sampler's own `sample_blocks` returned the blocks alone."""
    if isinstance(result[0], dgl.DGLGraph):
        result = result[0].srcdata[dgl.NID], result[-1].dstdata[dgl.NID], result
    return original(sampler, result)
