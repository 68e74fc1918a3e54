"""One module for each language. Each defines a TOOLCHAIN; contract.py says what that is."""

from __future__ import annotations

from nbkit.errors import NbkitError, error
from nbkit.ext.toolchains import ascend, cpu, cuda, hip
from nbkit.ext.toolchains.contract import Toolchain
from nbkit.vendors import VENDORS

TOOLCHAINS = {
    "cpu": cpu.TOOLCHAIN,
    "cuda": cuda.TOOLCHAIN,
    "rocm": hip.TOOLCHAIN,
    "dcu": hip.TOOLCHAIN,
    "npu": ascend.TOOLCHAIN,
}
DRIVERS = {kind: toolchain.driver for kind, toolchain in TOOLCHAINS.items() if toolchain.driver}


def toolchain_for(kind: str) -> Toolchain:
    if kind not in TOOLCHAINS:
        raise no_kernels(kind)
    return TOOLCHAINS[kind]


def no_kernels(kind: str, which: str = "kernels") -> NbkitError:
    name = VENDORS[kind].name if kind in VENDORS else f"{kind} device"
    return error(
        "no-kernels",
        f"This release has no compiled {which} for the {name}.",
        "Nothing needs fixing: plain torch gives the same results, more slowly.",
    )
