"""What an NPU must get right before nbkit relies on it."""

from __future__ import annotations

import functools

import torch

from nbkit.backends import cases
from nbkit.backends.ascend.autotuner import Autotuner
from nbkit.backends.ascend.launcher import Launcher
from nbkit.backends.ascend.native import AscendC
from nbkit.backends.ascend.vendor import TorchNpu
from nbkit.errors import error

# (heads, width): lines that do and do not fill their 32 bytes, the lengths for which a 950
# reduces in another way, and features of two tiles.
SHAPES = ((1, 1), (1, 7), (3, 5), (1, 64), (1, 128), (1, 200), (2, 523))
LIGHT_ROWS = 90  # more than there are cores
CASES = {
    "sum": [cases.sums, cases.spmm],
    "extreme": [cases.extremes],
    "dot": [cases.dots],
    "softmax": [cases.softmax],
}


def check_library(library: str, device: torch.device, kernel: str) -> None:
    """Runs in the build's subprocess, where a kernel that hangs or faults harms nobody."""
    compare(Launcher(library, "npu", device), kernel)


def compare(launcher: Launcher, kernel: str) -> None:
    autotuner = Autotuner(launcher, timed=False)
    backend = AscendC(launcher.device, lambda _: autotuner)
    cases.compare(backend, cases.Suite(CASES[kernel], SHAPES, LIGHT_ROWS))


@functools.cache
def check_vendor(device: torch.device, kernel: str) -> None:
    """Each CANN and chip has its own embedding_bag, and there is nothing else to fall back on."""
    for name, gap in cases.errors(
        TorchNpu(device), cases.Suite(CASES[kernel], [(1, 7)], LIGHT_ROWS)
    ):
        if gap > cases.TOLERANCES[torch.float32]:
            raise error(
                "self-check-failed",
                f"torch_npu's embedding_bag gives wrong results on {device}.",
                "Install a newer CANN and run `nbkit install`, or choose `--device cpu`.",
                case=name,
            )
