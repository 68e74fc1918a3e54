"""From a tensor that stands for a graph, its edges or its segments' lengths, to that graph."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nbkit.errors import bad_argument
from nbkit.graph import Graph, graph_of, outside_transforms, unwrapped

_built = WeakIdKeyDictionary()  # for each tensor: a copy of it, the other arguments, and the graph


class Handle:
    """Stands for a graph without reading `key`, which a tracer cannot do.

    `key` is a `Graph.key`, or a vector of segment lengths.
    """

    def __init__(self, key: Tensor, num_src: int, num_dst: int, num_edges: int) -> None:
        self.key, self.num_src, self.num_dst, self.num_edges = key, num_src, num_dst, num_edges


def resolved(
    key: Tensor, num_src: int, num_dst: int, num_edges: int, device: torch.device
) -> Graph:
    """The graph that `key` describes now. It is built again only when the values have changed."""
    key, wanted = unwrapped(key), (num_src, num_dst, num_edges, device)
    if key.dim() == 2 and (alive := graph_of(key, num_src, num_dst)) is not None:
        return alive
    graph: Graph
    copy, known, graph = _built.get(key, (None, None, None))
    if known != wanted or not _unchanged(key, copy):
        with outside_transforms():
            if key.dim() == 2:
                graph = Graph(key[0], key[1], num_src, num_dst)
            else:
                graph = _segments(key, num_edges, device)
            _built[key] = key.clone(), wanted, graph
    return graph


def _unchanged(key: Tensor, copy: Tensor) -> bool:
    """Values are compared, since NumPy, DLPack and `.data` all bypass torch's version counter."""
    if key.is_cuda and torch.cuda.is_current_stream_capturing():
        torch._assert_async((key == copy).all())  # a capture cannot wait, so each replay checks
        return True
    return torch.equal(key, copy)


def _segments(lengths: Tensor, rows: int, device: torch.device) -> Graph:
    counts = lengths.cpu().long()
    if bool(((counts < 0) | (counts > rows)).any()) or int(counts.sum()) != rows:
        raise bad_argument(
            f"The segment lengths add up to {int(counts.sum()):,}, for {rows:,} rows.",
            "Give lengths of 0 or more that add up to the number of rows.",
        )
    owners = torch.repeat_interleave(counts)
    return Graph.trusted(torch.zeros_like(owners), owners, 1, len(counts), device)
