"""GATConv, GATv2Conv and DotGatConv, rerouted to `ops.attention`.

The three layers take the same steps: `apply_edges` starts the scores, `edge_softmax` makes them
weights, and `update_all` sums the weighted values. A layer's own `forward` still runs, but on a
stand-in for the graph:

    apply_edges    notes its operands, and gives scores for no edges, so work on them is free.
    edge_softmax   gives ones, if the layer has dropout or edge weights. The layer turns them into
                   the factor, with the random numbers that the true weights would have drawn.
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
    graph = _graph_for(layer, "gat", graph, feat, get_attention, edge_weight)
    return original(layer, graph, feat, edge_weight, get_attention)


@PATCHES.around(GATv2Conv, "forward")
def _gatv2(original: Any, layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    graph = _graph_for(layer, "gatv2", graph, feat, get_attention)
    return original(layer, graph, feat, get_attention)


@PATCHES.around(DotGatConv, "forward")
def _dot_gat(original: Any, layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    graph = _graph_for(layer, "dot", graph, feat, get_attention)
    return original(layer, graph, feat, get_attention)


@PATCHES.around(dgl.ops, "edge_softmax")
def _edge_softmax(original: Any, graph: Any, logits: Any, *args: Any, **kwargs: Any) -> Any:
    if type(graph) is _StandIn:
        return _ones(logits, graph.num_edges() if graph.has_factor else 0)
    return original(graph, logits, *args, **kwargs)


def _graph_for(
    layer: Any, score: str, graph: Any, feat: Any, get_attention: Any, edge_weight: Any = None
) -> Any:
    x, call = feat[0] if isinstance(feat, tuple) else feat, f"DGL's {_LAYERS[score]}"
    if get_attention:
        why: str | None = "it returns its attention weights"
    elif type(graph) not in (dgl.DGLGraph, DGLBlock) or len(graph.etypes) != 1:
        why = "its graph is not a plain one of one relation"
    elif not isinstance(x, Tensor) or x.dim() != 2:
        why = "its features are not a matrix"
    else:
        index, lower = relation(graph._graph), autocast_dtype(x.device.type)
        dtype = lower if lower and x.dtype is not torch.float64 else x.dtype
        why = _reason_in_layer(layer, score, edge_weight, index, lower is not None and x.is_cpu)
        width = layer._num_heads * layer._out_feats
        why = why or reason_not_to_fuse(index, score, width, dtype, x.device)
    if why:
        explain(call, "separate kernels", why)
        return graph
    explain(call, "ops.attention", "nothing else reads its scores")
    drops = score != "dot" and layer.attn_drop.training and layer.attn_drop.p > 0
    return _StandIn(graph, layer, score, has_factor=drops or edge_weight is not None)


def _reason_in_layer(
    layer: Any, score: str, edge_weight: Any, index: Any, under_cpu_autocast: bool
) -> str | None:
    if score == "dot":
        return None
    if not (_is_plain(layer.leaky_relu, nn.LeakyReLU) and _is_plain(layer.attn_drop, nn.Dropout)):
        return "its leaky_relu or attn_drop has a hook or was replaced"
    if score == "gatv2":
        vector, shape = layer._parameters.get("attn"), (1, layer._num_heads, layer._out_feats)
        return "its attn was replaced" if vector is None or vector.shape != shape else None
    if under_cpu_autocast:
        return "under autocast on the CPU, its scores keep a higher precision than its values"
    is_float = isinstance(edge_weight, Tensor) and edge_weight.is_floating_point()
    if edge_weight is not None and not (is_float and edge_weight.shape == (index.num_edges(0),)):
        return "its edge_weight is not a vector of floats, with one for each edge"
    return None


def _is_plain(module: nn.Module, kind: type) -> bool:
    if type(module) is not kind or "forward" in module.__dict__:
        return False
    everyones = vars(nn.modules.module)
    return not any(getattr(module, name) or everyones[f"_global{name}"] for name in _HOOKS)


class _StandIn:
    """Node data, and all else that is not defined here, is the graph's."""

    def __init__(self, graph: Any, layer: Any, score: str, has_factor: bool) -> None:
        self.graph, self.layer, self.score, self.has_factor = graph, layer, score, has_factor
        self.edata: dict[str, Tensor] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.graph, name)

    def local_var(self) -> _StandIn:
        return _StandIn(self.graph.local_var(), self.layer, self.score, self.has_factor)

    def apply_edges(self, message: Any) -> None:
        self.key, self.query = self.srcdata[message.lhs_field], self.dstdata[message.rhs_field]
        self.edata[message.out_field] = self.key.new_empty(0, *self.key.shape[1:])

    def update_all(self, message: Any, reduce: Any) -> None:
        options = {}
        if self.score != "dot":
            options["negative_slope"] = self.layer.leaky_relu.negative_slope
        if self.score == "gatv2":
            options["vector"] = self.layer.attn
        if self.has_factor:
            options["factor"] = self.edata[message.rhs_field]
        graph, value = graph_of(relation(self.graph._graph)), self.srcdata[message.lhs_field]
        out = _attention(graph, self.query, self.key, value, self.score, **options)
        self.dstdata[reduce.out_field] = out


@as_in_dgl
def _ones(logits: Tensor, edges: int) -> Tensor:
    """In the dtype that `edge_softmax` would give."""
    return logits.new_ones(edges, logits.shape[1], 1)


@as_in_dgl
def _attention(*args: Any, **options: Any) -> Tensor:
    return ops.attention(*args, **options)
