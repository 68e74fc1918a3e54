"""The self-check of the Ascend C kernels."""

from __future__ import annotations

import torch

from nbkit.backends import cases
from nbkit.backends.ascend.autotuner import Autotuner
from nbkit.backends.ascend.launcher import Launcher
from nbkit.backends.ascend.native import AscendC
from nbkit.backends.families.aggregate import Extreme, Sum, extreme_cases, sum_cases
from nbkit.backends.families.edgewise import Edgewise, dot_cases, softmax_cases
from nbkit.backends.families.training.spmm import Spmm, spmm_cases
from nbkit.backends.family import Suite
from nbkit.backends.plugins import LIGHT_ROWS

# (heads, width): lines that do and do not fill their 32 bytes, the lengths for which a 950
# reduces in another way, and features of two tiles.
SHAPES = ((1, 1), (1, 7), (3, 5), (1, 64), (1, 128), (1, 200), (2, 523))
SUITES = {  # for each file of csrc/ascend/
    "sum": [Suite(Sum, [sum_cases], SHAPES), Suite(Spmm, [spmm_cases], SHAPES)],
    "extreme": [Suite(Extreme, [extreme_cases], SHAPES)],
    "dot": [Suite(Edgewise, [dot_cases], SHAPES)],
    "softmax": [Suite(Edgewise, [softmax_cases], SHAPES)],
}


def check_library(library: str, device: torch.device, kernel: str) -> None:
    """Runs in the build's subprocess, where a kernel that hangs or faults harms nobody."""
    compare(Launcher(library, "npu", device), kernel)


def compare(launcher: Launcher, kernel: str) -> None:
    autotuner = Autotuner(launcher, timed=False)
    backend = AscendC(launcher.device, lambda _: autotuner)
    for suite in SUITES[kernel]:
        cases.compare(backend, suite._replace(light_rows=LIGHT_ROWS))
