"""The operators that graph neural networks are made of, with DGL's meaning, on `nbkit.Graph`.

A call goes through `functional.py` (arguments and broadcasting), `autograd.py` (derivatives) and
`dispatch.py` to a back end. `backends/native.py` then starts the kernel `aggregate`, `combine` or
`softmax`, which are in `ext/csrc/cpu/` and `ext/csrc/gpu/` (the last two in `edgewise.cu`).
"""

from nbkit.errors import needing_the_stack

with needing_the_stack():
    from nbkit.ops.functional import edge_softmax, gsddmm, gspmm, segment_reduce

__all__ = ["edge_softmax", "gsddmm", "gspmm", "segment_reduce"]
