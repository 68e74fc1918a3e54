"""Inputs that the layers of DGL 0.5 to 0.7 took, and today's do not."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.nn.pytorch import RelGraphConv
from torch import Tensor

from nbkit.dgl_bridge.legacy.notice import deprecated
from nbkit.dgl_bridge.version import ambiguous, written_before, written_for
from nbkit.errors import bad_argument
from nbkit.hooks.patches import Patches

PATCHES = Patches("Take the inputs that this layer took in DGL 0.5 to 0.7.")

_ARGUMENTS = "in_feat out_feat num_rels regularizer num_bases bias activation self_loop"


@PATCHES.around(RelGraphConv, "__init__")
def _new_layer(original: Any, layer: Any, *args: Any, **options: Any) -> None:
    """Until 0.8 the default was "basis", and a `num_bases` out of range meant one a relation."""
    if options.pop("low_mem", None) is not None:
        deprecated("The keyword low_mem", "its default")
    elif not written_before((0, 8)):
        _expect_one_meaning({**options, **dict(zip(_ARGUMENTS.split(), args))})
        return original(layer, *args, **options)  # type: ignore[no-any-return]
    options.update(zip(_ARGUMENTS.split(), args))
    regularizer, relations = options.get("regularizer", "basis"), options["num_rels"]
    bases = options.get("num_bases") or 0
    bases = bases if 0 < bases < relations else relations
    if regularizer == "basis" and bases == relations:  # each relation had a matrix of its own
        regularizer = None
    original(layer, **{**options, "regularizer": regularizer, "num_bases": bases})


def _expect_one_meaning(given: dict[str, Any]) -> None:
    has_few_bases = 0 < (given.get("num_bases") or 0) < given.get("num_rels", 0)
    if has_few_bases and "regularizer" not in given and not written_for():
        raise ambiguous(
            "With no regularizer, RelGraphConv's num_bases gives a basis decomposition before "
            "DGL 0.8, and is ignored from 0.8 on. Those are different models."
        )


@PATCHES.around(RelGraphConv, "forward")
def _forward(
    original: Any, layer: Any, g: Any, feat: Tensor, etypes: Any, norm: Any = None, **options: Any
) -> Any:
    if isinstance(etypes, list):
        deprecated("RelGraphConv's list of edge counts", "a tensor of each edge's type")
        counts = torch.tensor(etypes, dtype=torch.int64, device="cpu")
        etypes = torch.repeat_interleave(counts).to(g.device)
    if feat.dtype is not torch.int64 or feat.dim() != 1:
        return original(layer, g, feat, etypes, norm, **options)
    deprecated("RelGraphConv's input of node IDs", "an nn.Embedding before the layer")
    return _on_one_hot(layer, g, feat, etypes, norm)


def _on_one_hot(layer: Any, graph: Any, ids: Tensor, etypes: Tensor, norm: Tensor | None) -> Any:
    """Each ID stands for a one-hot row, whose product with a matrix is that row of the matrix."""
    if layer.linear_r.regularizer == "bdd":
        raise bad_argument(
            'RelGraphConv(regularizer="bdd") cannot take node IDs as its features.',
            'Use regularizer="basis", or put an nn.Embedding before the layer.',
        )
    messages = layer.linear_r.get_weight()[etypes.long(), ids[graph.edges()[0].long()]]
    hidden = dgl.ops.copy_e_sum(graph, messages if norm is None else messages * norm)
    if layer.layer_norm:
        hidden = layer.layer_norm_weight(hidden)
    if layer.bias:
        hidden = hidden + layer.h_bias
    if layer.self_loop:
        hidden = hidden + layer.loop_weight[ids[: graph.num_dst_nodes()]]
    return layer.dropout(layer.activation(hidden) if layer.activation else hidden)
