"""The operators that graph neural networks are made of, with DGL's meaning, on `nbkit.Graph`."""

from nbkit.errors import needing_the_stack

with needing_the_stack():
    from nbkit.ops.functional import edge_softmax, gsddmm, gspmm, segment_reduce

__all__ = ["edge_softmax", "gsddmm", "gspmm", "segment_reduce"]
