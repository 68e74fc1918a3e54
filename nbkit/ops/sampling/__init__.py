"""The one neighbour sampler, under DGL's loaders, GraphBolt and PyG. See docs/sampling.md.

`adjacency.py` has its input, `edges.py` picks the edges of some nodes, and `blocks.py` relabels
them and goes from hop to hop. `times.py` narrows the edges by time, and `grouped.py` hands a block
to the other operators.
"""

from nbkit.ops.sampling.adjacency import Adjacency
from nbkit.ops.sampling.blocks import Block, edges_among, relabel, sample_block, sample_neighbors
from nbkit.ops.sampling.edges import Picks, sample_edges

__all__ = [
    "Adjacency",
    "Block",
    "Picks",
    "edges_among",
    "relabel",
    "sample_block",
    "sample_edges",
    "sample_neighbors",
]
