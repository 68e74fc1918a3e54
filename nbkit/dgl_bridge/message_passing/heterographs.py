"""Message passing on a graph of several relations, one relation at a time.

DGL's own kernels for these graphs skip every relation when the first has no edges.
"""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl import backend
from torch import Tensor

from nbkit import ops
from nbkit.dgl_bridge.graphs.structure import node_types, relation, union_of
from nbkit.dgl_bridge.message_passing.conventions import KernelError, as_in_dgl
from nbkit.dgl_bridge.message_passing.routing import is_transformed
from nbkit.errors import bad_argument
from nbkit.hooks.patches import Patches

PATCHES = Patches("Pass messages on a heterograph one relation at a time.")


@PATCHES.around(backend, "gspmm_hetero")
def _gspmm_hetero(
    original: Any, gidx: Any, op: str, reduce_op: str, lhs_len: int, *data: Any
) -> tuple[Tensor, ...]:
    arriving: list[list[tuple[bool, Tensor]]] = [[] for _ in range(gidx.number_of_ntypes())]
    for etype, (source, destination) in enumerate(node_types(gidx)):
        operands = _aligned(data[source], data[lhs_len + etype])
        part = backend.gspmm(relation(gidx, etype), op, reduce_op, *operands)
        arriving[destination].append((gidx.num_edges(etype) > 0, part))
    return _together([_merged(parts, reduce_op) for parts in arriving])


def _merged(parts: list[tuple[bool, Tensor]], reduce: str) -> Tensor:
    if not parts:
        return torch.empty(0)
    # A relation without edges gives zeros, which must be added last and never win.
    (_, merged), *others = sorted(parts, key=lambda part: not part[0])
    for has_edges, part in others:
        if part.shape != merged.shape:
            shapes = f"{list(merged.shape)} and {list(part.shape)}"
            remedy = "Give their features one shape, or use multi_update_all."
            raise KernelError(bad_argument(f"Relations meet with shapes {shapes}.", remedy).finding)
        if reduce == "sum" or not has_edges:
            merged = merged + part
        else:
            merged = torch.where(part > merged if reduce == "max" else part < merged, part, merged)
    return merged


@PATCHES.around(backend, "gsddmm_hetero")
def _gsddmm_hetero(
    original: Any, gidx: Any, op: str, lhs_len: int, lhs_target: str, rhs_target: str, *data: Any
) -> tuple[Tensor, ...]:
    results = []
    for etype, (source, destination) in enumerate(node_types(gidx)):
        at = {"u": source, "e": etype, "v": destination}
        lhs = None if op == "copy_rhs" else data[at[lhs_target]]
        rhs = None if op == "copy_lhs" else data[lhs_len + at[rhs_target]]
        operands = *_aligned(lhs, rhs), lhs_target, rhs_target
        results.append(backend.gsddmm(relation(gidx, etype), op, *operands))
    return _together(results)


@PATCHES.around(backend, "edge_softmax_hetero")
@as_in_dgl
def _edge_softmax_hetero(
    original: Any, gidx: Any, eids: Any, norm_by: str, *logits: Tensor
) -> tuple[Tensor, ...]:
    if not dgl.base.is_all(eids):
        raise bad_argument(
            "edge_softmax takes no eids on a graph of several relations.",
            "Call it on dgl.edge_subgraph(graph, eids, relabel_nodes=False).",
        )
    counts = [gidx.num_edges(etype) for etype in range(len(logits))]
    if counts != [len(part) for part in logits]:
        raise bad_argument(
            f"The logits have {[len(part) for part in logits]} rows.",
            f"They need one for each edge, and the relations have {counts}.",
        )
    weights = ops.edge_softmax(union_of(gidx), torch.cat(logits), norm_by)
    return tuple(part.clone() for part in weights.split(counts))


def _aligned(lhs: Tensor | None, rhs: Tensor | None) -> Any:
    return (lhs, rhs) if lhs is None or rhs is None else dgl.ops.spmm.reshape_lhs_rhs(lhs, rhs)


def _together(results: list[Tensor]) -> tuple[Tensor, ...]:
    """As in DGL, an input whose results go unused gets a gradient of zeros, not None."""
    if is_transformed() or not any(result.requires_grad for result in results):
        return tuple(results)
    tied: tuple[Tensor, ...] = _Tied.apply(*results)
    return tied


class _Tied(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *results: Tensor) -> tuple[Tensor, ...]:
        return tuple(result.clone() for result in results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return gradients
