"""A compiled library, called through ctypes."""

from __future__ import annotations

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from nbkit.backends import abi
from nbkit.errors import error


class Library:
    def __init__(self, path: Path | str, kind: str, device: torch.device) -> None:
        """`kind` is the library's. The lane emulator pairs a GPU's library with CPU tensors."""
        self.name, self.device = f"native-{kind}", device
        self.is_for_cpu = kind == "cpu"
        self._gpu = device.index if device.type == "cuda" else None
        self._library = ctypes.CDLL(str(path))
        self._library.nb_error.restype = ctypes.c_char_p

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
            place = abi.Place(threads=torch.get_num_threads())
            status = function(ctypes.byref(arguments), ctypes.byref(place))
        else:
            with torch.cuda.device(self._gpu):
                place = abi.Place(stream=torch.cuda.current_stream(self._gpu).cuda_stream)
                status = function(ctypes.byref(arguments), ctypes.byref(place))
        if status:
            raise error(
                "launch-failed",
                f"The kernel {name} could not be started on {self.device}.",
                "Run `nbkit check`. If the driver is older than the compiler, point CUDA_HOME or "
                "ROCM_PATH at an older toolkit.",
                error=f"{self._library.nb_error(status).decode()} ({status})",
            )
