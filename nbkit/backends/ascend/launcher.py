"""One compiled Ascend C kernel, called through ctypes. csrc/ascend/launch.h is the other side."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nbkit.backends.abi import structure
from nbkit.backends.library import Library
from nbkit.display.message import command, message
from nbkit.errors import error

MOST_ARRAYS = 10


class Sizes(NamedTuple):
    rows: int
    edges: int
    x_rows: int
    y_rows: int
    heads: int
    width: int
    sign: int = 1


Launch = structure(
    "Launch", (" ".join(Sizes._fields), ctypes.c_int64), ("arrays", ctypes.c_void_p * MOST_ARRAYS)
)


class Launcher(Library):
    def __init__(self, path: Path | str, kind: str, device: torch.device) -> None:
        """The CPU model of Ascend C pairs such a library with CPU tensors."""
        super().__init__(path, kind, device)
        self._library.nb_launch.argtypes = ctypes.POINTER(Launch), ctypes.c_void_p

    def launch(self, sizes: Sizes, *arrays: Tensor | None) -> None:
        launch = Launch(**sizes._asdict(), arrays=tuple(map(self.address, arrays)))
        if self.device.type == "cpu":
            status = self._library.nb_launch(launch, None)
        else:
            # torch_npu holds operators in a queue on the host, which a launch would overtake.
            # Reading npu_stream drains it, so no torch operation may come between these lines.
            with npu().device(self.device.index):
                stream = npu().current_stream(self.device.index).npu_stream
                status = self._library.nb_launch(launch, stream)
        if status:
            raise error(
                "launch-failed",
                f"An Ascend C kernel could not be started on {self.device}.",
                message("Run {}, and report what it says.", command("check --full")),
                error=f"{self._library.nb_error(status).decode(errors='replace')} ({status})",
            )


def npu() -> Any:
    """torch.npu, which exists once torch_npu has been imported."""
    return getattr(torch, "npu")  # noqa: B009
