"""A compiled library, called through ctypes."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from nbkit.backends import abi
from nbkit.csr import Csr
from nbkit.display.message import command, message
from nbkit.errors import error
from nbkit.graph import Rows


class Library:
    def __init__(self, path: Path | str, kind: str, device: torch.device) -> None:
        """`kind` is the library's. The lane emulator pairs a GPU's library with CPU tensors."""
        self.name, self.device = f"native-{kind}", device
        self.is_for_cpu = kind == "cpu"
        self._gpu = device.index if device.type == "cuda" else None
        self._library = ctypes.CDLL(str(path))
        self._library.nb_error.restype = ctypes.c_char_p
        self._exports: dict[str, bool] = {}

    def exports(self, primitive: str) -> bool:
        if primitive not in self._exports:  # looking for a missing symbol is slow
            self._exports[primitive] = hasattr(self._library, f"nb_{primitive}")
        return self._exports[primitive]

    def address(self, tensor: Tensor | None) -> int | None:
        if tensor is None:
            return None
        address = tensor.data_ptr()
        if not address and tensor.numel():
            kind = type(tensor).__name__
            raise ValueError(f"a {kind} without memory cannot be given to a kernel")
        return address

    def call(self, name: str, arguments: ctypes.Structure) -> None:
        function = getattr(self._library, name)
        # The thread count and the stream are read at every call: the caller may have changed them.
        if self._gpu is None:
            status = function(ctypes.byref(arguments), _place(None, torch.get_num_threads()))
        else:
            with torch.cuda.device(self._gpu):
                place = _place(torch.cuda.current_stream(self._gpu).cuda_stream, 0)
                status = function(ctypes.byref(arguments), place)
        if status:
            raise error(
                "launch-failed",
                f"The kernel {name} could not be started on {self.device}.",
                message(
                    "Run {}. If the driver is older than the compiler, point CUDA_HOME or "
                    "ROCM_PATH at an older toolkit.",
                    command("check"),
                ),
                error=f"{self._library.nb_error(status).decode()} ({status})",
            )


@lru_cache(maxsize=64)
def _place(stream: int | None, threads: int) -> object:
    return ctypes.byref(abi.PLACE(stream, threads))


def csr_of(library: Library, graph: Csr, scheduled: bool = False) -> ctypes.Structure:
    p = library.address
    csr = abi.CSR(p(graph.offsets), p(graph.columns), p(graph.weights), None, graph.rows)
    return _with_schedule(library, csr, graph) if scheduled else csr


def rows_of(library: Library, rows: Rows) -> ctypes.Structure:
    p = library.address
    return _with_schedule(
        library, abi.ROWS(p(rows.offsets), p(rows.index("e")), None, rows.count), rows
    )


def _with_schedule(
    library: Library, structure: ctypes.Structure, owner: Csr | Rows
) -> ctypes.Structure:
    if not library.is_for_cpu:
        order, structure.heavy_rows = owner.schedule
        structure.schedule = library.address(order)
    return structure
