"""A reduce function that the user wrote, such as PNAConv's, runs once for each degree.

DGL groups the nodes and edges by degree again at every call, with several copies between the host
and the device for each degree. Here the groups are cached on the graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import dgl
import torch
from dgl.frame import Frame
from dgl.udf import NodeBatch
from torch import Tensor

from nbkit.dgl_bridge.graphs.placement import device_of
from nbkit.dgl_bridge.graphs.structure import graph_of, relation
from nbkit.hooks.patches import Patches
from nbkit.ops.graph_cache import cached

PATCHES = Patches("Group a graph's nodes by degree once, for reduce functions that users write.")


class _Buckets(NamedTuple):
    """The nodes that have edges, by rising degree and then by id, and each one's edges by id."""

    degrees: list[int]
    sizes: list[int]  # how many nodes have each degree
    nodes: Tensor
    edges: Tensor


@cached
def _buckets(index: Any) -> _Buckets:
    dst = graph_of(index).key[1].cpu().long()
    counts = torch.bincount(dst)
    ascending, nodes = counts.sort(stable=True)
    edges = (counts[dst] * len(counts) + dst).argsort(stable=True)
    degrees, sizes = ascending[ascending > 0].unique_consecutive(return_counts=True)
    to = device_of(index) or "cpu", getattr(torch, index.dtype)
    return _Buckets(degrees.tolist(), sizes.tolist(), nodes[ascending > 0].to(*to), edges.to(*to))


@PATCHES.around(dgl.core, "invoke_udf_reduce")
def _reduce(original: Any, graph: Any, func: Any, msgdata: Any, *, orig_nid: Any = None) -> Any:
    if len(graph.etypes) != 1 or not graph.num_edges():
        return original(graph, func, msgdata, orig_nid=orig_nid)
    buckets, ntype = _buckets(relation(graph._graph)), graph.dsttypes[0]
    frame = graph._node_frames[graph.get_ntype_id_from_dst(ntype)]
    # The function gets ids of its own, since it may write to them.
    ids = buckets.nodes.clone() if orig_nid is None else orig_nid.index_select(0, buckets.nodes)
    mail = {name: _mailboxes(each, buckets) for name, each in Frame(msgdata).items()}
    results = []
    for nodes, their_ids in zip(buckets.nodes.split(buckets.sizes), _pieces(ids, buckets.sizes)):
        mailbox = {name: next(each) for name, each in mail.items()}
        results.append(func(NodeBatch(graph, their_ids, ntype, frame.subframe(nodes), mailbox)))

    reduced = Frame(num_rows=frame.num_rows)  # nodes without edges get the initializer's values
    reduced._initializers = frame._initializers
    reduced._default_initializer = frame._default_initializer
    joined = {name: torch.cat([result[name] for result in results]) for name in results[0]}
    reduced.update_row(buckets.nodes, joined)
    return reduced


def _mailboxes(messages: Tensor, buckets: _Buckets) -> Iterator[Tensor]:
    """For each degree, [nodes, degree, ...]."""
    shapes = list(zip(buckets.sizes, buckets.degrees))
    lengths = [size * degree for size, degree in shapes]
    if messages.requires_grad:  # the gradient of each gather is as large as all the messages
        pieces = iter(_pieces(messages.index_select(0, buckets.edges), lengths))
    else:
        pieces = (messages.index_select(0, edges) for edges in buckets.edges.split(lengths))
    return (piece.view(*shape, *messages.shape[1:]) for piece, shape in zip(pieces, shapes))


def _pieces(private: Tensor, lengths: list[int]) -> tuple[Tensor, ...]:
    """Autograd lets each be edited in place. That is safe while nobody else holds the whole."""
    return tuple(private.unsafe_split_with_sizes(lengths))
