"""What goes wrong with NVIDIA's GPUs, their builds of torch, and nvcc."""

from __future__ import annotations

from collections.abc import Iterator

from nbkit.errors import Finding
from nbkit.machine import Machine, numbers
from nbkit.vendors.known import KnownError
from nbkit.vendors.nvidia import builds


def symptoms(machine: Machine) -> Iterator[Finding]:
    torch, build = machine.packages.get("torch"), machine.torch_build or "cpu"
    gpus, nvcc = machine.devices_of("cuda"), next(iter(machine.toolkits_of("cuda")), None)
    if not gpus:
        return
    is_nvidias = builds.is_from_jetpack(torch or "")  # the tables know only PyTorch's builds
    if (
        torch
        and not is_nvidias
        and (why := builds.misfit(build, numbers(torch), gpus, machine.system.arch))
    ):
        summary = f"torch does not fit the GPU: {why}."
        yield Finding("torch-does-not-fit", summary, "Run `nbkit install`.", {"torch": torch})
    if nvcc is None:
        summary = "There is no nvcc, so training runs on the slower reference kernels."
        yield Finding("no-compiler", summary, "Install the CUDA toolkit, or set CUDA_HOME to it.")
    elif nvcc.version and build.startswith("cu") and build[2:-1] != nvcc.version.split(".")[0]:
        yield Finding(
            "nvcc-mismatch",
            "nvcc and torch are of different major versions of CUDA. nbkit's kernels do not mind, "
            "but other extensions will not build.",
            f"For those, set CUDA_HOME to a CUDA {build[2:-1]} toolkit.",
            {"nvcc": nvcc.version, "torch": build},
        )


ERRORS = (
    KnownError(
        "no-kernel-image",
        r"no kernel image is available|NoKernelImageForDevice|capability sm_\d+ is not compatible",
        "This build of torch has no kernels for this GPU, though is_available() is True.",
        "Run `nbkit install --device cuda`. P100 and V100 need cu126; Blackwell, cu128 or later.",
        ("torch",),
        settled_by=("torch-does-not-fit",),
    ),
    KnownError(
        "driver-too-old",
        r"driver on your system is too old|driver version is insufficient",
        "This build of torch needs a newer NVIDIA driver.",
        "Run `nbkit install --device cuda` for a build that this driver can run.",
        ("torch",),
    ),
    KnownError(
        "nvcc-mismatch",
        r"detected CUDA version.*mismatches",
        "An extension is being built by an nvcc of another major version than torch's CUDA.",
        "Set CUDA_HOME to a toolkit of torch's major version, or run `pip uninstall torch` and "
        "`nbkit install`, which follows nvcc where it can.",
        ("torch",),
    ),
    KnownError(
        "no-card-at-build",
        r"arch_list\[-1\]|No CUDA runtime is found|_get_cuda_arch_flags(.*\n){1,4}IndexError",
        "torch takes an extension's targets from the GPUs that it sees, and it sees none.",
        'Name them, as in `export TORCH_CUDA_ARCH_LIST="8.0;9.0"`, or build where there is a GPU.',
    ),
)
