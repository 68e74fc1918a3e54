"""Choose between torch_npu's operators and our Ascend C kernels, as NBKIT_ASCEND says."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

import torch

from nbkit.backends.ascend.autotuner import INSTEAD, Autotuner
from nbkit.backends.ascend.launcher import Launcher, npu
from nbkit.backends.ascend.native import AscendC
from nbkit.backends.ascend.vendor import TorchNpu
from nbkit.backends.families.training import Training
from nbkit.backends.family import Backend
from nbkit.backends.loader import load
from nbkit.backends.plugins import check_reference
from nbkit.display.console import Console
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.sources import Variant

_shared_autotuner: Callable[[Launcher, bool], Autotuner] = cache(Autotuner)  # keeps its verdicts


def choose(
    device: torch.device, family: type[Backend], dtype: torch.dtype, console: Console
) -> Backend:
    path = os.environ.get("NBKIT_ASCEND") or "auto"
    if path not in ("auto", "vendor", "native"):
        raise error("bad-option", f"NBKIT_ASCEND is {path!r}.", "Set it to auto, vendor or native.")
    if dtype is torch.float64:
        cause = Finding("no-kernels", "An NPU's AI Cores have no float64.", "Use float32.")
        fall_back(cause, "The reference kernels run, partly on the CPU.")
        return family(device, dtype, why="an NPU has no float64")
    _announce_online_compilation()
    check_reference(TorchNpu, family, device, dtype)
    if dtype is not torch.float32:
        return TorchNpu(device, dtype, why="the Ascend C kernels take only float32")
    if path == "vendor":
        return TorchNpu(device, dtype, why="NBKIT_ASCEND is vendor")

    @cache
    def autotuner_of(kernel: str) -> Autotuner | None:
        try:
            return _shared_autotuner(
                load(device, Variant(kernel), console, Launcher), path == "auto"
            )
        except NbkitError as failure:
            fall_back(failure.finding, INSTEAD)
            return None

    if family is Training and not autotuner_of("sum"):  # a run names its back end before it starts
        return TorchNpu(device, dtype, why="the Ascend C kernel is unavailable")
    why = "NBKIT_ASCEND is native" if path == "native" else "it was timed, and beat torch_npu"
    return AscendC(device, autotuner_of, console, why)


def _announce_online_compilation() -> None:
    """It is the default on a first-generation 910 and on a 310P. The setting is the whole
    process's, and turning it off needs CANN's binary operator package, so it is the user's."""
    if not getattr(npu(), "is_jit_compile_false", lambda: True)():
        cause = Finding(
            "npu-jit-compile",
            "torch_npu is set to compile its operators as they are called.",
            "With CANN's operator package, call `torch.npu.set_compile_mode(jit_compile=False)`.",
        )
        fall_back(cause, "Each new shape will wait for the compiler.")
