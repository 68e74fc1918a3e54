"""GATConv, GATv2Conv and DotGatConv, rerouted to `ops.attention`.

The three layers take the same steps: `apply_edges` starts the scores, `edge_softmax` makes them
weights, and `update_all` sums the weighted values. A layer's own `forward` still runs, but on a
stand-in for the graph:

    apply_edges    notes its operands, and gives scores for no edges, so work on them is free.
    edge_softmax   gives ones. The layer's dropout and edge weights turn them into the factor,
                   with the random numbers that the true weights would have drawn.
    update_all     calls `ops.attention`.

So a layer is fused only if nothing but DGL's own code can see the scores or the weights.
"""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.heterograph import DGLBlock
from dgl.nn.pytorch import DotGatConv, GATConv, GATv2Conv
from torch import Tensor, nn

from nbkit import ops
from nbkit.dgl_bridge.graphs.structure import graph_of, relation
from nbkit.dgl_bridge.message_passing.conventions import as_in_dgl
from nbkit.dgl_bridge.message_passing.routing import reason_not_to_fuse
from nbkit.explain import explain
from nbkit.hooks.patches import Patches
from nbkit.ops.arguments import autocast_dtype

PATCHES = Patches("Run an attention layer as one kernel that stores nothing for each edge.")

_LAYERS = {"gat": "GATConv", "gatv2": "GATv2Conv", "dot": "DotGatConv"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@PATCHES.around(GATConv, "forward")
def _gat(
    original: Any,
    layer: Any,
    graph: Any,
    feat: Any,
    edge_weight: Any = None,
    get_attention: Any = False,
) -> Any:
    graph = _graph_for(layer, "gat", graph, get_attention, edge_weight)
    return original(layer, graph, feat, edge_weight, get_attention)


@PATCHES.around(GATv2Conv, "forward")
def _gatv2(original: Any, layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    return original(layer, _graph_for(layer, "gatv2", graph, get_attention), feat, get_attention)


@PATCHES.around(DotGatConv, "forward")
def _dot_gat(original: Any, layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    return original(layer, _graph_for(layer, "dot", graph, get_attention), feat, get_attention)


@PATCHES.around(dgl.ops, "edge_softmax")
def _edge_softmax(original: Any, graph: Any, logits: Any, *args: Any, **kwargs: Any) -> Any:
    if type(graph) is not _StandIn:
        return original(graph, logits, *args, **kwargs)
    return graph.ones(logits) if graph.operands else original(graph.graph, logits, *args, **kwargs)


def _graph_for(layer: Any, score: str, graph: Any, get_attention: Any, weights: Any = None) -> Any:
    if get_attention:
        why = "it returns its attention weights"
    elif type(graph) not in (dgl.DGLGraph, DGLBlock) or len(graph.etypes) != 1:
        why = "its graph is not a plain one of one relation"
    elif score != "dot" and not (
        _is_plain(layer.leaky_relu, nn.LeakyReLU) and _is_plain(layer.attn_drop, nn.Dropout)
    ):
        why = "its leaky_relu or attn_drop has a hook or was replaced"
    else:
        return _StandIn(graph, layer, score, weights)
    _explain_unfused(score, why)
    return graph


def _is_plain(module: nn.Module, kind: type) -> bool:
    if type(module) is not kind or "forward" in module.__dict__:
        return False
    everyones = vars(nn.modules.module)
    return not any(getattr(module, name) or everyones[f"_global{name}"] for name in _HOOKS)


def _explain_unfused(score: str, why: str) -> None:
    explain(f"DGL's {_LAYERS[score]}", "separate kernels", why)


class _StandIn:
    """Until `apply_edges` has chosen to fuse, it passes everything on to the graph."""

    def __init__(self, graph: Any, layer: Any, score: str, edge_weight: Any) -> None:
        self.graph, self.layer, self.score, self.edge_weight = graph, layer, score, edge_weight
        self.operands: tuple[Tensor, Tensor] | None = None  # the query and the key, once fused

    def __getattr__(self, name: str) -> Any:
        return getattr(self.graph, name)

    def local_var(self) -> _StandIn:
        return _StandIn(self.graph.local_var(), self.layer, self.score, self.edge_weight)

    def apply_edges(self, message: Any) -> None:
        key, query = self.srcdata[message.lhs_field], self.dstdata[message.rhs_field]
        if why := self._reason_not_to_fuse(query, key):
            _explain_unfused(self.score, why)
            self.graph.apply_edges(message)
        else:
            explain(
                f"DGL's {_LAYERS[self.score]}", "ops.attention", "nothing else reads its scores"
            )
            self.operands = query, key
            self.edata = {message.out_field: key.new_empty(0, *key.shape[1:])}

    def ones(self, logits: Tensor) -> Tensor:
        has_factor = self.edge_weight is not None or (
            self.score != "dot" and self.layer.attn_drop.training and self.layer.attn_drop.p > 0
        )
        ones: Tensor = _ones(logits, self.graph.num_edges() if has_factor else 0)
        return ones

    def update_all(self, message: Any, reduce: Any) -> None:
        if self.operands is None:
            self.graph.update_all(message, reduce)
            return
        value, factor = self.srcdata[message.lhs_field], self.edata[message.rhs_field]
        vector = self.layer.attn if self.score == "gatv2" else None
        slope = None if self.score == "dot" else self.layer.leaky_relu.negative_slope
        tensors = *self.operands, value, vector, factor.squeeze(2) if len(factor) else None
        self.dstdata[reduce.out_field] = _attend(self.graph._graph, self.score, slope, *tensors)

    def _reason_not_to_fuse(self, query: Tensor, key: Tensor) -> str | None:
        layer, weights, index = self.layer, self.edge_weight, relation(self.graph._graph)
        vector = layer._parameters.get("attn")
        if key.dim() != 3 or key.shape[1:] != query.shape[1:]:
            return "its features have more axes than [nodes, heads, width]"
        if self.score == "gatv2" and (vector is None or vector.shape != (1, *key.shape[1:])):
            return "its attn is not the parameter that DGL made"
        if weights is not None and not (
            isinstance(weights, Tensor)
            and weights.shape == (index.num_edges(0),)
            and weights.is_floating_point()
        ):
            return "its edge_weight is not a vector of floats, with one for each edge"
        lower = autocast_dtype(key.device.type)
        if lower and key.is_cpu and key.dtype is not lower:
            return "under autocast on the CPU, its scores keep a higher precision than its values"
        dtype = lower if lower and key.dtype is not torch.float64 else key.dtype
        width = key.shape[1] * layer._out_feats
        return reason_not_to_fuse(index, self.score, width, dtype, key.device)


@as_in_dgl
def _ones(logits: Tensor, edges: int) -> Tensor:
    """In the dtype that `edge_softmax` would give."""
    return logits.new_ones(edges, logits.shape[1], 1)


@as_in_dgl
def _attend(index: Any, score: str, slope: float | None, *tensors: Any) -> Tensor:
    query, key, value, vector, factor = tensors
    options = {} if slope is None else {"negative_slope": slope}
    graph = graph_of(relation(index))
    return ops.attention(graph, query, key, value, score, vector=vector, factor=factor, **options)
