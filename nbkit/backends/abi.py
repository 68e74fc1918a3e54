"""The structures of csrc/abi.h and csrc/operators.h. A pointer that is left out is null."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_int64, c_uint64, c_void_p


def structure(name: str, *groups: tuple[str, type]) -> type[ctypes.Structure]:
    """Each group is some field names, with spaces between, and their type."""
    fields = [(field, kind) for names, kind in groups for field in names.split()]
    # With no __dict__, a misspelt field raises and does not leave a null pointer.
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


Place = structure("Place", ("stream", c_void_p), ("threads", c_int64))
Csr = structure("Csr", ("offsets columns weights schedule", c_void_p), ("rows heavy_rows", c_int64))
Rows = structure("Rows", ("offsets edges schedule", c_void_p), ("count heavy_rows", c_int64))
Adam = structure(
    "Adam", ("mean variance uses", c_void_p), ("decay step_size variance_scale", c_double)
)

SpmmArgs = structure(
    "SpmmArgs",
    ("graph", Csr),
    ("x z out", c_void_p),
    ("width", c_int64),
    ("x_mask z_mask out_mask", c_void_p),
    ("adam", Adam),
)
BprLossArgs = structure(
    "BprLossArgs",
    ("output table triples margin squares", c_void_p),
    ("count width", c_int64),
    ("scale", c_double),
)
BprGradientArgs = structure(
    "BprGradientArgs",
    ("output triples order margin gradient", c_void_p),
    ("count width", c_int64),
    ("scale", c_double),
)
SampleArgs = structure(
    "SampleArgs",
    ("seen", Csr),
    ("users triples", c_void_p),
    ("num_users num_items", c_int64),
    ("seed", c_uint64),
    ("first count", c_int64),
)
TopKArgs = structure(
    "TopKArgs",
    ("seen", Csr),
    ("scores users best", c_void_p),
    ("count num_items stride k", c_int64),
)
TopProductsArgs = structure(
    "TopProductsArgs",
    ("seen", Csr),
    ("panels items users best", c_void_p),
    ("count num_items width k", c_int64),
)
SoftmaxLossArgs = structure(
    "SoftmaxLossArgs",
    ("output pairs bias losses gradients scratch", c_void_p),
    ("scratch_pitch threads count width group begin end", c_int64),
    ("temperature own_bias", c_double),
)
SumSlotsArgs = structure(
    "SumSlotsArgs", ("values rows order out", c_void_p), ("count width", c_int64)
)
TopSparseProductsArgs = structure(
    "TopSparseProductsArgs",
    ("left right seen", Csr),
    ("users scale best sums scratch", c_void_p),
    ("scratch_pitch threads count num_items k positive_only", c_int64),
)
AggregateArgs = structure(
    "AggregateArgs",
    ("rows", Rows),
    ("index x w out winners", c_void_p),
    ("heads width op reduce", c_int64),
)
CombineArgs = structure(
    "CombineArgs",
    ("a_index b_index out_index a b out", c_void_p),
    ("count heads width op", c_int64),
)
SoftmaxArgs = structure("SoftmaxArgs", ("rows", Rows), ("logits out", c_void_p), ("heads", c_int64))
