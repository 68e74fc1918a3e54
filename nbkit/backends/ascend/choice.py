"""Choose between torch_npu's operators and our Ascend C kernels, as NBKIT_ASCEND says."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

import torch

from nbkit.backends.ascend.autotuner import INSTEAD, Autotuner
from nbkit.backends.ascend.checks import check_vendor
from nbkit.backends.ascend.launcher import Launcher, npu
from nbkit.backends.ascend.native import NATIVE, AscendC
from nbkit.backends.ascend.vendor import VENDOR, TorchNpu
from nbkit.backends.contract import Backend
from nbkit.backends.loader import load
from nbkit.backends.reference import Reference
from nbkit.display.console import Console
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.sources import Variant

_shared_autotuner: Callable[[Launcher, bool], Autotuner] = cache(Autotuner)  # keeps its verdicts


def choose(device: torch.device, family: str, dtype: torch.dtype, console: Console) -> Backend:
    path = os.environ.get("NBKIT_ASCEND") or "auto"
    if path not in ("auto", "vendor", "native"):
        raise error("bad-option", f"NBKIT_ASCEND is {path!r}.", "Set it to auto, vendor or native.")
    if dtype is torch.float64:
        cause = Finding("no-kernels", "An NPU's AI Cores have no float64.", "Use float32.")
        fall_back(cause, "The reference kernels run, partly on the CPU.")
        return Reference(device, dtype)
    _announce_online_compilation()
    check_vendor(device, {"training": "sum", "edgewise": "softmax"}.get(family, family))
    if dtype is not torch.float32 or path == "vendor":
        return TorchNpu(device, dtype)

    @cache
    def autotuner_of(kernel: str) -> Autotuner | None:
        try:
            return _shared_autotuner(
                load(device, Variant(kernel), console, Launcher), path == "auto"
            )
        except NbkitError as failure:
            fall_back(failure.finding, INSTEAD)
            return None

    backend = AscendC(device, autotuner_of, console)
    if family == "training" and autotuner_of("sum"):  # a run names its back end before it starts
        backend.name = NATIVE if path == "native" else f"{NATIVE}+{VENDOR}"
    return backend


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
