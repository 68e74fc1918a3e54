"""The adjacency matrix of DGL 0.5 to 0.9, whose `transpose` changed its meaning in 0.7."""

from __future__ import annotations

from typing import Any

import dgl
import torch

from nbkit.dgl_bridge.legacy.notice import deprecated
from nbkit.dgl_bridge.version import ambiguous, written_before, written_for
from nbkit.hooks.patches import Patches

PATCHES = Patches("Take the arguments that the adjacency matrix took in DGL 0.5 to 0.9.")


def matrix(
    graph: Any, transpose: Any = None, ctx: Any = "cpu", scipy_fmt: Any = None, etype: Any = None
) -> Any:
    """Without `transpose`, the sources are the rows in every release."""
    rows_are_destinations = transpose is not None and _means_transposed(graph, transpose, etype)
    return graph.adj_external(rows_are_destinations, torch.device(ctx), scipy_fmt, etype)


def _means_transposed(graph: Any, transpose: bool, etype: Any) -> bool:
    if release := written_for():
        return bool(transpose) == (release >= (0, 7))
    by_source = graph.adj_external(scipy_fmt="coo", etype=etype).tocsr()
    if by_source.shape[0] == by_source.shape[1] and (by_source != by_source.T).nnz == 0:
        return bool(transpose)
    old, new = ("sources", "destinations") if transpose else ("destinations", "sources")
    raise ambiguous(
        f"transpose={transpose} makes the {old} the rows in DGL 0.5 and 0.6, and the {new} from "
        "0.7 on. For this graph those are different matrices."
    )


@PATCHES.around(dgl.DGLGraph, "adj")
@PATCHES.around(dgl.DGLGraph, "adjacency_matrix")
def _adjacency(original: Any, graph: Any, *args: Any, **options: Any) -> Any:
    is_old = {"transpose", "ctx", "scipy_fmt"} & options.keys() or (args and type(args[0]) is bool)
    if is_old:
        deprecated("adj(transpose, ctx, scipy_fmt)", "adj_external")
    elif not written_before((1, 1)):  # until which it was a torch tensor
        return original(graph, *args, **options)
    return matrix(graph, *args, **options)
