"""A sparse matrix on any device, with no library's conventions. `dgl_bridge/sparse.py` is a face.

`matrix.py` joins values to a `pattern.py`, whose `indices.py` may be shared with the user. The
arithmetic is in `products.py`, `spspmm.py` and `elementwise.py`, and slicing in `selection.py`.
"""
