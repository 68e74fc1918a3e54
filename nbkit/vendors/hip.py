"""What AMD's ROCm and Hygon's DTK share: HIP's architectures, variables and errors."""

from __future__ import annotations

import re
import shlex
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

from nbkit.display.message import command, filled, message
from nbkit.errors import Finding
from nbkit.machine import Machine, Toolkit, numbers
from nbkit.vendors.known import KnownError

KINDS = ("dcu", "rocm")
# DTK's libraries have the names of ROCm's.
LIBRARIES = r"amdhip64|amd_comgr|hsa-runtime64|hip[a-zA-Z]+|roc(?!ks)\w+|rccl|MIOpen"
ARCH_PATTERN = r"gfx[0-9a-f]{3,4}"
VARIABLES = (
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_ENABLE_DXG_DETECTION",
)

# hipcc without --offload-arch succeeds, and the program then sees no device.
_EXPORTS = """\
export PYTORCH_ROCM_ARCH="$arch"
export HIPCC_COMPILE_FLAGS_APPEND="--offload-arch=$arch ${HIPCC_COMPILE_FLAGS_APPEND:-}\""""
_ASK_THE_GPU = """\
arch=$(rocminfo | grep -o 'amdhsa--gfx[0-9a-f]\\{3,\\}' | head -n 1 | sed 's/.*--//')
[ -n "$arch" ] || { echo "rocminfo lists no GPU; give nbkit slurm --arch." >&2; exit 1; }"""


def job_setup(arch: str | None) -> list[str]:
    return [f"arch={shlex.quote(arch)}" if arch else _ASK_THE_GPU, _EXPORTS]


def override_for(arch: str, available: Container[str]) -> str | None:
    """The HSA_OVERRIDE_GFX_VERSION that borrows the kernels of this GPU's own family, if any."""
    relative = f"{arch[:-1]}0"
    return f"{arch[3:-2]}.{arch[-2]}.0" if relative != arch and relative in available else None


def arch_of(cuda: Any, index: int | None) -> str:
    """gfx90a for a gcnArchName of gfx90a:sramecc+:xnack-; such code runs with any features."""
    stated: str = getattr(cuda.get_device_properties(index), "gcnArchName", "")
    return stated.partition(":")[0] if stated.startswith("gfx") else ""


def symptoms(machine: Machine) -> Iterator[Finding]:
    variables = machine.variables
    override = variables.get("HSA_OVERRIDE_GFX_VERSION")
    if override is not None and not re.fullmatch(r"\d+\.\d+\.\d+", override):
        yield Finding(
            "bad-gfx-override",
            "HSA_OVERRIDE_GFX_VERSION is not of the form 9.0.6, so HIP sees no GPU.",
            "Run `unset HSA_OVERRIDE_GFX_VERSION` before Python starts.",
            {"HSA_OVERRIDE_GFX_VERSION": override},
        )
    masks = {name: value for name, value in variables.items() if name.endswith("VISIBLE_DEVICES")}
    first, second = masks.get("ROCR_VISIBLE_DEVICES"), masks.get("HIP_VISIBLE_DEVICES")
    if first and second and any(index >= len(first.split(",")) for index in numbers(second)):
        yield Finding(
            "two-masks",
            "Two masks filter the GPUs one after the other, and the second counts from 0 again.",
            "Run `unset ROCR_VISIBLE_DEVICES` before Python starts.",
            masks,
        )


def _toolkit(machine: Machine) -> Toolkit | None:
    """Among several DTKs, the one of the month that torch was built in."""
    toolkits = [toolkit for kind in KINDS for toolkit in machine.toolkits_of(kind)]
    built = numbers(machine.torch_build)[:2]
    return min(toolkits, key=lambda toolkit: numbers(toolkit.version)[:2] != built, default=None)


def _fill_in(finding: Finding, machine: Machine) -> Finding:
    arch = next((gpu.arch for kind in KINDS for gpu in machine.devices_of(kind)), None)
    root = toolkit.root if (toolkit := _toolkit(machine)) else None
    remedy = filled(
        finding.remedy, {"arch": arch or "gfxNNN", "root": shlex.quote(root or "TOOLKIT")}
    )
    return replace(finding, remedy=remedy)


def _on_a_dcu(finding: Finding, machine: Machine) -> Finding:
    if not machine.devices_of("dcu"):
        return finding
    only_dtk = "On a Hygon DCU, use only programs that were built with DTK."
    return replace(finding, remedy=message("{} {}", only_dtk, finding.remedy))


ERRORS = (
    KnownError(
        "hip-wrong-targets",
        r"hipErrorNoBinaryForGpu|HIP error: (invalid device function|no kernel image)"
        r"|invalid target ID 'gfx|FAILED: .*\n?.*hipcc.*--offload-arch=",
        "The code was compiled for other GPUs than this one, or by the wrong vendor's hipcc.",
        "To build an extension for this one, `export PYTORCH_ROCM_ARCH={arch} ROCM_PATH={root}` "
        "and use `--no-build-isolation`.",
        ("torch",),
        settled_by=("upstream-torch-on-dcu", "torch-does-not-fit"),
        refine=_fill_in,
    ),
    KnownError(
        "hip-no-device",
        r"no ROCm-capable device|hipErrorNoDevice|No HIP GPUs are available",
        "The program asked for a GPU, and HIP sees none.",
        message(
            "Check that you may open /dev/kfd. Unset HSA_OVERRIDE_GFX_VERSION, keep one "
            "*_VISIBLE_DEVICES, and run {}.",
            command("doctor"),
        ),
        ("torch",),
        refine=_on_a_dcu,
        settled_by=("bad-gfx-override", "two-masks", "cards-hidden", "upstream-torch-on-dcu"),
        asks_for_gpu=True,
    ),
)
