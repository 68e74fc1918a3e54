"""Runs of rows, seen as a graph: each row is an edge into the node of its segment."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from nbkit.errors import bad_argument
from nbkit.graph import Graph

_graphs = WeakIdKeyDictionary()  # of each tensor of lengths


class Segments:
    """Stands for that graph without reading the lengths, which `torch.compile` cannot do."""

    def __init__(self, lengths: Tensor, rows: int) -> None:
        self.key, self.num_src, self.num_dst, self.num_edges = lengths, 1, lengths.shape[0], rows


def graph_of_lengths(lengths: Tensor, rows: int) -> Graph:
    """Kept until the tensor is written to, so only the first use waits for the device."""
    stamp = None if lengths.is_inference() else (lengths._version, lengths.data_ptr(), rows)
    known, graph = _graphs.get(lengths, (None, None))
    if stamp is None or known != stamp:
        counts = lengths.cpu().long()
        if bool(((counts < 0) | (counts > rows)).any()) or int(counts.sum()) != rows:
            raise bad_argument(
                f"The segment lengths add up to {int(counts.sum()):,}, for {rows:,} rows.",
                "Give lengths of 0 or more that add up to the number of rows.",
            )
        owners = torch.repeat_interleave(counts)
        graph = Graph(torch.zeros_like(owners), owners, 1, len(counts), device=lengths.device)
        _graphs[lengths] = stamp, graph
    assert isinstance(graph, Graph)
    return graph
