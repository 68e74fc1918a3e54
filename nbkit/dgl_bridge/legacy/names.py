"""The names of DGL 0.5 to 0.9 that 2.1 lacks, and what became of each. restore.py applies this."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import dgl
import networkx as nx
import numpy as np
import torch

from nbkit.dgl_bridge.legacy import adjacency, sampling
from nbkit.hooks.removed import Old, renamed


def _moved(now: str) -> Old:
    """A module whose contents are now in another."""

    def contents(module: Any) -> dict[str, Any]:
        names = vars(importlib.import_module(now))
        public = {n: value for n, value in names.items() if n == "__getattr__" or n[0] != "_"}
        return {**public, "__path__": []}  # it may have old submodules

    return Old(now, contents)


def _now_in(module: str, names: str) -> dict[str, Old]:
    def moved(name: str) -> Old:
        return Old(f"{module}.{name}", lambda _: getattr(importlib.import_module(module), name))

    return {name: moved(name) for name in names.split()}


class FarthestPointSampler(torch.nn.Module):
    def __init__(self, npoints: int) -> None:
        super().__init__()
        self.npoints = npoints

    def forward(self, pos: torch.Tensor, start_idx: int | None = None) -> Any:
        return dgl.geometry.farthest_point_sampler(pos, self.npoints, start_idx)


def _node_data(field: str, as_array: bool) -> Old:
    def get(dataset: Any) -> Any:
        data = dataset[0].ndata[field]
        return data.cpu().numpy() if as_array else data

    return Old(f'dataset[0].ndata["{field}"]', get)


def _rdf_nodes(field: str, as_ids: bool) -> Old:
    def get(dataset: Any) -> Any:
        data = dataset[0].nodes[dataset.predict_category].data[field]
        return data.nonzero()[:, 0] if as_ids else data

    return Old(f'dataset[0].nodes[category].data["{field}"]', get)


def _as_networkx(dataset: Any) -> Any:
    graph = nx.DiGraph()
    graph.add_nodes_from(range(dataset[0].num_nodes()))
    graph.add_edges_from(torch.stack(dataset[0].edges(), dim=1).tolist())
    return graph


def _scipy_adjacency(graph: Any) -> Any:
    def as_scipy(transpose: Any = None, fmt: str = "csr", return_edge_ids: Any = None) -> Any:
        return adjacency.matrix(graph, transpose, scipy_fmt=fmt)

    return as_scipy


def _edge_id(graph: Any) -> Any:
    def edge_id(u: Any, v: Any, force_multi: Any = None, *args: Any, **options: Any) -> Any:
        return graph.edge_ids(u, v, *args, **{"force_multi": force_multi, **options})

    return edge_id


def _triples(split: str) -> Old:
    return Old(
        "dataset[0].edata's masks", lambda dataset: np.asarray(getattr(dataset, f"_{split}"))
    )


_MASKS = {f"{s}_mask": _node_data(f"{s}_mask", as_array=True) for s in ("train", "val", "test")}
_ONE_GRAPH = Old("dataset[0]", lambda dataset: dataset[0])
_AS_A_LIST = Old("dataset[0]", lambda dataset: [dataset[0]])
_NODE_FLOW = Old("dgl.dataloading.NeighborSampler, whose blocks replace NodeFlow")

_BATCH = {"batch_hetero": renamed("batch"), "unbatch_hetero": renamed("unbatch")}
_CONVERT = {
    "to_hetero": renamed("to_heterogeneous"),
    "to_homo": renamed("to_homogeneous"),
    **dict.fromkeys(("bipartite", "hetero_from_relations"), Old("dgl.heterograph")),
}
_TRANSFORMS = {
    "as_heterograph": Old("the graph itself", lambda _: lambda g, *args, **options: g),
    "as_immutable_graph": Old("the graph itself", lambda _: lambda g: g),
    "to_bidirected_stale": Old("dgl.to_bidirected"),
}
_MESSAGES = {
    "copy_src": Old("copy_u", lambda fn: lambda src, out: fn.copy_u(src, out)),
    "copy_edge": Old("copy_e", lambda fn: lambda edge, out: fn.copy_e(edge, out)),
    "src_mul_edge": Old("u_mul_e", lambda fn: lambda src, edge, out: fn.u_mul_e(src, edge, out)),
}
_LOADERS = {
    "NodeDataLoader": Old("DataLoader", lambda _: sampling.NodeDataLoader),
    "EdgeDataLoader": Old(
        "DataLoader with as_edge_prediction_sampler", lambda _: sampling.EdgeDataLoader
    ),
    "assign_block_eids": Old(
        "block.edata[dgl.EID] = frontier.edata[dgl.EID][block.edata[dgl.EID]]"
    ),
}
_OLD_KERNELS = dict.fromkeys(
    ("BinaryReduce", "CopyReduce", "binary_reduce", "copy_reduce"), Old("dgl.ops.gspmm")
)

NAMES: dict[str, dict[str, Old]] = {
    "dgl": {
        **_BATCH,
        **_CONVERT,
        **_TRANSFORMS,
        "transform": Old("dgl.transforms", lambda _: importlib.import_module("dgl.transform")),
        "DGLGraphStale": Old("dgl.graph"),
        "BatchedDGLGraph": Old("dgl.DGLGraph, which dgl.batch returns"),
        "NodeFlow": _NODE_FLOW,
        "contrib": Old("dgl.dataloading for its samplers, and dgl.data for its data sets"),
    },
    "dgl.backend.pytorch": _OLD_KERNELS,
    "dgl.backend.pytorch.tensor": _OLD_KERNELS,
    "dgl.batch": _BATCH,
    "dgl.convert": _CONVERT,
    "dgl.heterograph": {"DGLHeteroGraph": renamed("DGLGraph")},  # the name in old pickles
    "dgl.function": _MESSAGES,
    "dgl.function.message": _MESSAGES,
    "dgl.transforms": {
        **_TRANSFORMS,
        **_now_in(
            "dgl.transforms.functional", "knn metis_perm pairwise_squared_distance rcmk_perm"
        ),
    },
    "dgl.transforms.functional": {**_TRANSFORMS, **_now_in("dgl", "to_block")},
    "dgl.sparse": _now_in(
        "dgl._sparse_ops",
        "_gsddmm _gspmm infer_broadcast_shape target_mapping to_dgl_nd to_dgl_nd_for_write",
    ),
    "dgl.utils": {"unpin_memory_inplace": Old("the handle that pin_memory_inplace returns")},
    "dgl.dataloading.dataloader": {
        **_LOADERS,
        **_now_in("dgl.dataloading", "BlockSampler Collator EdgeCollator NodeCollator"),
    },
    "dgl.dataloading": {
        **_LOADERS,
        "AsyncTransferer": Old("tensor.to(device, non_blocking=True)"),
        "ClusterGCNSubgraphIterator": Old("ClusterGCNSampler"),
        "SubgraphIterator": Old("a subclass of dgl.dataloading.Sampler"),
    },
    "dgl.geometry": {
        "FarthestPointSampler": Old("farthest_point_sampler", lambda _: FarthestPointSampler)
    },
    "dgl.cuda.nccl": dict.fromkeys(
        ("Communicator", "UniqueId", "is_supported"), Old("torch.distributed")
    ),
    "dgl.data.rdf": {name: renamed(f"{name}Dataset") for name in ("AIFB", "AM", "BGS", "MUTAG")},
    "dgl.DGLGraph": {
        "add_edge": renamed("add_edges"),
        "adj_sparse": renamed("adj_tensors"),
        "adjacency_matrix_scipy": Old("adj_external(scipy_fmt=...)", _scipy_adjacency),
        "edge_id": Old("edge_ids", _edge_id),
        "has_edge_between": renamed("has_edges_between"),
        "has_node": renamed("has_nodes"),
        "in_degree": renamed("in_degrees"),
        "out_degree": renamed("out_degrees"),
        "is_readonly": Old("False: every graph can be edited", lambda _: False),
        "readonly": Old("nothing: every graph can be edited", lambda _: lambda *a, **k: None),
        "from_networkx": Old("dgl.from_networkx"),
        "from_scipy_sparse_matrix": Old("dgl.from_scipy"),
        "group_apply_edges": Old("apply_edges, or dgl.ops.edge_softmax"),
        **dict.fromkeys(("send", "recv"), Old("send_and_recv or update_all")),
        **dict.fromkeys(
            ("multi_pull", "multi_recv", "multi_send_and_recv"), Old("multi_update_all")
        ),
        **{
            f"register_{kind}_func": Old("an argument of update_all, apply_nodes or apply_edges")
            for kind in ("message", "reduce", "apply_node", "apply_edge")
        },
    },
    "dgl.nn.pytorch.NodeEmbedding": {
        "emb_tensor": renamed("weight"),
        "comm": Old("torch.distributed"),
    },
    "dgl.data.CitationGraphDataset": {
        **_MASKS,
        "features": _node_data("feat", as_array=False),
        "labels": _node_data("label", as_array=True),
        "graph": Old("dataset[0]", _as_networkx, is_cached=True),  # programs edit it in place
    },
    "dgl.data.RedditDataset": {
        **_MASKS,
        "features": _node_data("feat", as_array=False),
        "labels": _node_data("label", as_array=False),
        "graph": _ONE_GRAPH,
        "num_labels": renamed("num_classes"),
    },
    "dgl.data.rdf.RDFGraphDataset": {
        "graph": _ONE_GRAPH,
        "labels": _rdf_nodes("label", as_ids=False),
        "train_idx": _rdf_nodes("train_mask", as_ids=True),
        "test_idx": _rdf_nodes("test_mask", as_ids=True),
    },
    "dgl.data.knowledge_graph.KnowledgeGraphDataset": {
        split: _triples(split) for split in ("train", "valid", "test")
    },
    "dgl.data.PPIDataset": {
        "features": Old('dataset[i].ndata["feat"]', lambda dataset: dataset._feats),
        "labels": Old('dataset[i].ndata["label"]', lambda dataset: dataset._labels),
    },
    "dgl.data.SSTDataset": {
        "trees": Old("list(dataset)", lambda dataset: dataset._trees),
        "num_vocabs": renamed("vocab_size"),
    },
    "dgl.data.KarateClubDataset": {"data": _AS_A_LIST},
    "dgl.data.gnn_benchmark.GNNBenchmarkDataset": {"data": _AS_A_LIST},
}

MODULES = {
    "dgl.transform": _moved("dgl.transforms"),
    "dgl.data.gnn_benckmark": _moved("dgl.data.gnn_benchmark"),
    "dgl.dataloading.neighbor": _moved("dgl.dataloading"),
    "dgl.dataloading.pytorch": _moved("dgl.dataloading"),
    "dgl.dataloading.pytorch.dataloader": _moved("dgl.dataloading"),
    "dgl.dataloading.async_transferer": NAMES["dgl.dataloading"]["AsyncTransferer"],
    **{
        f"dgl.geometry.pytorch{part}": _moved("dgl.geometry")
        for part in ("", ".edge_coarsening", ".fps")
    },
    "dgl.contrib": NAMES["dgl"]["contrib"],
    "dgl.runtime": Old("update_all and dgl.ops, which replaced its scheduler"),
}

# A function's old keyword, and its new arguments for a given value.
_DROPPED: Callable[[Any], dict[str, Any]] = lambda value: {}  # noqa: E731
KEYWORDS: dict[str, dict[str, Callable[[Any], dict[str, Any]]]] = {
    "dgl.batch": {"node_attrs": lambda v: {"ndata": v}, "edge_attrs": lambda v: {"edata": v}},
    **{f"dgl.{side}_subgraph": {"g": lambda v: {"graph": v}} for side in ("in", "out")},
    **{
        f"dgl.DGLGraph.{name}": {"inplace": lambda v: {"inplace": v} if v else {}}  # only False ran
        for name in ("apply_edges", "apply_nodes", "pull", "push", "send_and_recv")
    },
    "dgl.edge_subgraph": {"preserve_nodes": lambda v: {"relabel_nodes": not v}},
    "dgl.DGLGraph.edge_subgraph": {"preserve_nodes": lambda v: {"relabel_nodes": not v}},
    "dgl.DGLGraph.edge_ids": {"force_multi": lambda v: {} if v is None else {"return_uv": v}},
    "dgl.dataloading.NeighborSampler.__init__": {"return_eids": _DROPPED},  # blocks always do
    "dgl.dataloading.MultiLayerFullNeighborSampler.__init__": {
        "n_layers": lambda v: {"num_layers": v}
    },
}


class OldOrder(NamedTuple):
    """A call has this order if its argument in the place of `telling` is of that `kind`."""

    names: str  # of the arguments after the first, which is the graph or `self`
    telling: str
    kind: type = bool


_PREFETCHED = "prefetch_node_feats prefetch_labels prefetch_edge_feats output_device"
_RELGRAPHCONV = "in_feat out_feat num_rels regularizer num_bases bias activation self_loop"

# Functions in which a new argument has taken the position of an old one.
ORDERS = [
    ("dgl.add_self_loop", OldOrder("etype", "etype", str)),
    ("dgl.DGLGraph.add_self_loop", OldOrder("etype", "etype", str)),
    ("dgl.DGLGraph.edge_ids", OldOrder("u v force_multi return_uv etype", "return_uv")),
    ("dgl.nn.pytorch.GATConv.forward", OldOrder("graph feat get_attention", "get_attention")),
    (
        "dgl.nn.pytorch.EGATConv.forward",
        OldOrder("graph nfeats efeats get_attention", "get_attention"),
    ),
    (
        "dgl.nn.pytorch.RelGraphConv.__init__",
        OldOrder(f"{_RELGRAPHCONV} low_mem dropout layer_norm", "low_mem"),
    ),
    (
        "dgl.dataloading.NeighborSampler.__init__",
        OldOrder("fanouts replace return_eids", "replace"),
    ),
    (
        "dgl.dataloading.NeighborSampler.__init__",
        OldOrder(f"fanouts edge_dir prob replace {_PREFETCHED}", "replace"),
    ),
    (
        "dgl.dataloading.MultiLayerFullNeighborSampler.__init__",
        OldOrder("num_layers return_eids", "return_eids"),
    ),
]
