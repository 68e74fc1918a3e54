"""What DGL 2.2 to 2.4 added, outside GraphBolt and DistDGL. PyPI has no Linux wheel of those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dgl
import numpy as np
import torch
from dgl.dataloading import Sampler, set_edge_lazy_features, set_node_lazy_features
from dgl.sampling.utils import EidExcluder
from torch import Tensor

from nbkit.hooks.patches import Patches

PATCHES = Patches("Add a name or argument of DGL 2.2 to 2.4.")


class CappedNeighborSampler(Sampler):  # type: ignore[misc]
    """Samples neighbours, keeps at most `fixed_k` of each layer's, and returns their subgraph.

    Node types share `fixed_k` in proportion to how many of their nodes were reached or, with
    `upsample_rare_types`, to the square roots of those counts.
    """

    def __init__(
        self,
        fanouts: Any,
        fixed_k: int,
        upsample_rare_types: bool,
        replace: bool = False,
        prob: str | None = None,
        prefetch_node_feats: Any = None,
        prefetch_edge_feats: Any = None,
        output_device: Any = None,
    ) -> None:
        super().__init__()
        self.fanouts, self.fixed_k, self.upsample_rare_types = fanouts, fixed_k, upsample_rare_types
        self.replace, self.prob, self.output_device = replace, prob, output_device
        self.prefetch_node_feats = prefetch_node_feats
        self.prefetch_edge_feats = prefetch_edge_feats

    def sample(self, g: Any, indices: Any, exclude_eids: Any = None) -> tuple[Any, Any, Any]:
        """The last layer's nodes, the seeds, and the subgraph of every layer's nodes."""
        seeds = indices if isinstance(indices, Mapping) else {g.ntypes[0]: indices}
        layers = [seeds]
        for fanout in reversed(self.fanouts):
            frontier = g.sample_neighbors(
                layers[-1], fanout, replace=self.replace, prob=self.prob, exclude_edges=exclude_eids
            )
            layers.append(self._capped(_sources(frontier)))
        nodes = {
            ntype: torch.cat(found).unique()
            for ntype in g.ntypes
            if (found := [layer[ntype] for layer in layers if ntype in layer])
        }
        subgraph = g.subgraph(nodes, output_device=self.output_device)
        if exclude_eids is not None:
            subgraph = EidExcluder(exclude_eids)(subgraph)
        set_node_lazy_features(subgraph, self.prefetch_node_feats)
        set_edge_lazy_features(subgraph, self.prefetch_edge_feats)
        return layers[-1], indices, subgraph

    def _capped(self, reached: dict[str, Tensor]) -> dict[str, Tensor]:
        counts = np.array([len(nodes) for nodes in reached.values()])
        if not counts.any():
            return reached
        shares = counts / counts.sum()
        if self.upsample_rare_types:
            shares = np.sqrt(shares) / np.sqrt(shares).sum()
        quotas = (self.fixed_k * shares).astype(int)
        np.add.at(quotas, np.random.choice(len(shares), self.fixed_k - quotas.sum(), p=shares), 1)
        return {
            ntype: nodes[torch.randperm(len(nodes), device="cpu")[:quota]]
            for (ntype, nodes), quota in zip(reached.items(), quotas)
        }


def _sources(frontier: Any) -> dict[str, Tensor]:
    found: dict[str, list[Tensor]] = {}
    for relation in frontier.canonical_etypes:
        found.setdefault(relation[0], []).append(frontier.edges(etype=relation)[0])
    return {ntype: torch.cat(parts).unique() for ntype, parts in found.items()}


PATCHES.set(dgl.dataloading, "CappedNeighborSampler", CappedNeighborSampler)


@PATCHES.around(dgl, "create_block")
def _create_block(original: Any, *args: Any, node_count_check: bool = True, **options: Any) -> Any:
    """The counts are always checked, which changes no valid call's result."""
    return original(*args[:5], **options)


_sample_etype_neighbors = dgl.sampling.sample_etype_neighbors


def sample_etype_neighbors(*args: Any, exclude_edges: Any = None, **options: Any) -> Any:
    """DGL 2.4 put `exclude_edges` in the position of `replace`, and takes only None for it."""
    if len(args) > 6 and not isinstance(args[6], int):
        args, exclude_edges = (*args[:6], *args[7:]), args[6]
    if exclude_edges is not None:
        raise dgl.DGLError("sample_etype_neighbors cannot exclude edges, in DGL 2.4 either.")
    return _sample_etype_neighbors(*args, **options)


PATCHES.set(dgl.sampling, "sample_etype_neighbors", sample_etype_neighbors)
