"""A sparse matrix on any device, with no library's conventions, under dgl.sparse and torch_sparse.

`matrix.py` joins values to a `pattern.py`, whose `indices.py` may be shared with the user. The
arithmetic is in `products.py`, `spspmm.py` and `elementwise.py`, slicing in `selection.py`, and
sorting in `ordering.py`.
"""
