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
        self.scheduled = kind != "cpu"
        self._card = device.index if device.type == "cuda" else None
        self._library = ctypes.CDLL(str(path))
        self._library.nb_error.restype = ctypes.c_char_p

    def pointers(self, *tensors: Tensor | None) -> list[int]:
        return [0 if tensor is None else _address(tensor) for tensor in tensors]

    def call(self, name: str, *fields: float) -> None:
        function, arguments = getattr(self._library, name), abi.ARGUMENTS[name].pack(*fields)
        # The thread count and the stream are read at every call: the caller may have changed them.
        if self._card is None:
            status = function(arguments, abi.PLACE.pack(0, torch.get_num_threads()))
        else:
            with torch.cuda.device(self._card):
                stream = torch.cuda.current_stream(self._card).cuda_stream
                status = function(arguments, abi.PLACE.pack(stream, 0))
        if status:
            raise error(
                "launch-failed",
                f"The kernel {name} could not be started on {self.device}.",
                "Run `nbkit check`. If the driver is older than the compiler, point CUDA_HOME or "
                "ROCM_PATH at an older toolkit.",
                error=f"{self._library.nb_error(status).decode()} ({status})",
            )


def _address(tensor: Tensor) -> int:
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise ValueError(f"a {type(tensor).__name__} without memory cannot be given to a kernel")
    return address
