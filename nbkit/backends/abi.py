"""The structures of csrc/abi.h and csrc/operators.h, field for field.

Every field is eight bytes, so a structure is a string of `struct` codes and nests by joining.
"""

from __future__ import annotations

from struct import Struct

_CSR = "PPPP qq"
_ADAM = "PPP ddd"
_ROWS = "PPP qq"

PLACE = Struct("P q")

# The exported function, and the structure that it takes.
ARGUMENTS = {
    "nb_spmm": Struct(f"{_CSR} PPP q PPP {_ADAM}"),
    "nb_bpr_loss": Struct("PPPPP qq d"),
    "nb_bpr_gradient": Struct("PPPPP qq d"),
    "nb_sample": Struct(f"{_CSR} PP qq Q qq"),
    "nb_top_k": Struct(f"{_CSR} PPP qqqq"),
    "nb_top_products": Struct(f"{_CSR} PPPP qqqq"),  # the CPU only
    "nb_aggregate": Struct(f"{_ROWS} PPPPP qqqq"),
    "nb_combine": Struct("PPP PPP qqqq"),
    "nb_softmax": Struct(f"{_ROWS} PP q"),
}
