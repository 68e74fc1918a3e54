"""Neighbour sampling on a generated graph of any size: `python benchmarks/sampling.py PAIRS`.

The graph has two edges for each pair. Gowalla has 810,128 pairs.
"""

import resource
import sys

import torch

from nbkit.bench import graphs
from nbkit.bench.peers import Peers
from nbkit.bench.results import table_of
from nbkit.bench.sampling import time_samplers

adjacency = graphs.named("heavy-tailed", int(sys.argv[1])).adjacency()
cases = dict(time_samplers(adjacency, torch.device("cpu"), Peers(None, None, {}), rounds=9))
print(table_of(f"{adjacency.nnz:,} edges", cases).text())
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
print(f"Peak memory, with every contender's graph: {peak:,} MiB")
