"""Count the memory traffic of one sparse product on a GPU, in a model of its L2 cache.

    python benchmarks/l2_traffic.py gowalla

The model is an LRU cache of whole rows of 64 floats. As on a T4, 160 blocks run at once, each with
16 light rows or one heavy row. They take turns, and a group of lanes reads four edges a turn.
"""

from __future__ import annotations

import argparse
from collections import OrderedDict, deque
from collections.abc import Iterator
from unittest import mock

import numpy as np
import torch

from nbkit import csr
from nbkit.backends import locality
from nbkit.bench import graphs

ROW_BYTES, EDGE_BYTES = 256, 8
BLOCKS, GROUPS, IN_FLIGHT = 160, 16, 4


def turns(graph: csr.Csr, rows: list[int], heavy: bool) -> Iterator[list[int]]:
    """The rows of x that a block reads in each turn. Its results are numbered from -1 down."""
    edges = [graph.columns[graph.offsets[row] : graph.offsets[row + 1]].tolist() for row in rows]
    step = IN_FLIGHT * (GROUPS if heavy else 1)
    for at in range(0, max(map(len, edges)), step):
        yield [column for own in edges for column in own[at : at + step]]
    yield [-1 - row for row in rows]


def traffic(graph: csr.Csr, cache_bytes: int) -> float:
    """In MB: the rows that miss, the results and the edges."""
    schedule, heavy = graph.schedule[0].tolist(), graph.schedule[1]
    waiting = deque(turns(graph, [row], True) for row in schedule[:heavy])
    waiting += (
        turns(graph, schedule[at : at + GROUPS], False)
        for at in range(heavy, len(schedule), GROUPS)
    )
    running, cache, misses = deque(), OrderedDict(), 0
    while waiting or running:
        while waiting and len(running) < BLOCKS:
            running.append(waiting.popleft())
        block = running.popleft()
        if (rows := next(block, None)) is None:
            continue
        running.append(block)
        for row in rows:
            misses += cache.pop(row, 1)
            cache[row] = 0
            if len(cache) > cache_bytes // ROW_BYTES:
                cache.popitem(last=False)
    return (misses * ROW_BYTES + len(graph.columns) * EDGE_BYTES) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("dataset")
    parser.add_argument("--cache-mb", type=int, default=4)
    options = parser.parse_args()
    data, size = graphs.named(options.dataset, 10**6), options.cache_mb * 2**20
    for name, assumed in (("by degree alone", np.inf), ("nbkit's order", size)):
        believed = mock.Mock(return_value=assumed)
        with (
            mock.patch.object(csr, "cache_bytes", believed),
            mock.patch.object(locality, "cache_bytes", believed),
        ):
            graph, _ = locality.arranged(data.adjacency(), len(data.users), 64, torch.device("cpu"))
            print(f"{name}: {traffic(graph, size):.0f} MB")


if __name__ == "__main__":
    main()
