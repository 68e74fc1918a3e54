"""A sampled block as a `Graph`, made with no check, no sort by destination and no wait."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from nbkit.csr import HEAVY_DEGREE
from nbkit.graph import Graph, Rows, _grouped, _in_one_buffer, _named, outside_transforms


class GroupedGraph(Graph):
    """Destination i has edges offsets[i] .. offsets[i + 1], at most `fanout` unless that is -1.

    `ends` is int32 [2, edges], and is trusted.
    """

    def __init__(self, ends: Tensor, offsets: Tensor, num_src: int, fanout: int) -> None:
        self.fanout = fanout
        with outside_transforms():
            sortable = ends if ends.is_cuda else ends.cpu()
            self._set(sortable, ends, num_src, len(offsets) - 1, ascending=(False, True))
            slots = torch.arange(self.num_edges, dtype=torch.int32, device=self.device)
            rows = self._rows["v"] = _Rows(self, "v", ends, slots, offsets, offsets.diff())
            rows._indexes.update(u=ends[0], v=ends[1])
            rows.is_light = 0 <= fanout <= HEAVY_DEGREE

    def rows(self, end: str) -> Rows:
        if end not in self._rows:
            with outside_transforms():
                order, offsets = _grouped(self._ends[0], self.num_src)
                self._rows[end] = _Rows(self, end, self._ends, order, offsets, offsets.diff())
        return self._rows[end]

    def to(self, device: torch.device | str) -> Graph:
        """From the host, this is one asynchronous copy."""
        device = _named(device)
        if device == self.device or not self.key.is_cpu:
            return super().to(device)
        if device.type != "cuda":  # only a GPU sorts well, so the host groups the sources now
            return Graph.trusted(self.key[0], self.key[1], self.num_src, self.num_dst, device)
        ends, offsets = _in_one_buffer([self.key.view(-1), self.rows("v").offsets], device)
        return GroupedGraph(ends.view(self.key.shape), offsets, self.num_src, self.fanout)

    def record_stream(self, stream: object) -> None:
        super().record_stream(stream)
        for rows in self._rows.values():
            rows.index("e").record_stream(stream)  # type: ignore[arg-type]


class _Rows(Rows):
    is_light = False

    @cached_property
    def schedule(self) -> tuple[Tensor, int]:
        """Counting the heavy rows would wait for the GPU, so this gives the most there can be."""
        if self.is_light:
            return torch.arange(self.count, dtype=torch.int32, device=self.device), 0
        most = min(self.count, self.counts["e"] // (HEAVY_DEGREE + 1))
        return (-self.degrees).argsort(stable=True).int(), most
