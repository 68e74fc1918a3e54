"""The structures of csrc/abi.h, which all families share. A pointer that is left out is null."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_void_p


def structure(name: str, *groups: tuple[str, type]) -> type[ctypes.Structure]:
    """Each group is some field names, with spaces between, and their type."""
    fields = [(field, kind) for names, kind in groups for field in names.split()]
    # With no __dict__, a misspelt field raises and does not leave a null pointer.
    return type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


PLACE = structure("Place", ("stream", c_void_p), ("threads", c_int64))
CSR = structure("Csr", ("offsets columns weights schedule", c_void_p), ("rows heavy_rows", c_int64))
ROWS = structure("Rows", ("offsets edges schedule", c_void_p), ("count heavy_rows", c_int64))
