"""The operators that graph neural networks are made of.

An operator is one file here, with its public function, its derivatives and its registration. It
calls its family in `backends/families/`. Message passing has two files: `message_passing.py` for
the public functions, and `primitives.py` for what other operators build on too.

The operators share `arguments.py` (checks), `registration.py` (tracers), `transforms.py` (autograd
and torch.func) and `graph_cache.py` (sorted edges for index tensors).
"""

from nbkit.errors import needing_the_stack

with needing_the_stack():
    from nbkit.ops.attention import attention
    from nbkit.ops.message_passing import edge_softmax, gsddmm, gspmm, segment_reduce
    from nbkit.ops.sampling import Adjacency, sample_neighbors
    from nbkit.ops.typed_matmul import typed_matmul

__all__ = [
    "Adjacency",
    "attention",
    "edge_softmax",
    "gsddmm",
    "gspmm",
    "sample_neighbors",
    "segment_reduce",
    "typed_matmul",
]
