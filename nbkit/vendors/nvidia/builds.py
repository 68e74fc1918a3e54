"""Which GPUs each of PyTorch's own CUDA builds can drive."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbkit.machine import Device, numbers

# The oldest Linux driver for each major version of CUDA; any minor version runs on it.
# Source: astral-sh/uv, crates/uv-torch/src/backend.rs.
OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}

# Jetsons up to Orin run no other GPU's machine code, and PyTorch's builds have none for them.
# Source: DEVICE_REQUIREMENT in torch/cuda/__init__.py.
JETSONS = {"tegra210": "sm_53", "tegra186": "sm_62", "tegra194": "sm_72", "tegra234": "sm_87"}
JETSON_WHEELS = "https://docs.nvidia.com/deeplearning/frameworks/install-pytorch-jetson-platform/"


def capability(arch: str) -> str:
    """8.6 for sm_86."""
    return f"{arch[3:-1]}.{arch[-1]}"


def is_jetson(gpu: Device) -> bool:
    return gpu.arch in JETSONS.values() if gpu.arch else "(nvgpu)" in gpu.name


def is_from_jetpack(torch: str) -> bool:
    """As in 2.5.0a0+872d972e41.nv24.08."""
    return bool(re.search(r"[+.]nv[0-9]", torch))


def misfit(build: str, torch: tuple[int, ...], gpus: Sequence[Device], cpu_arch: str) -> str | None:
    """Why this build of this torch release cannot drive these GPUs; None if it can."""
    tag = re.fullmatch(r"cu([0-9]+)([0-9])", build)
    if not tag:
        return f"a {'CPU' if build == 'cpu' else build} build cannot use an NVIDIA GPU"
    cuda = int(tag[1]), int(tag[2])
    oldest = OLDEST_DRIVER.get(cuda[0], "0")
    for gpu in gpus:
        if is_jetson(gpu):
            return f"PyTorch's own builds have no kernels for the {gpu.name}, a Jetson"
        if gpu.driver and numbers(gpu.driver) < numbers(oldest):
            return f"{build} needs driver {oldest} or newer, and this one is {gpu.driver}"
        built_for = [f"sm_{level}" for level in _levels(cuda, torch, cpu_arch)]
        if gpu.arch and not has_kernels(gpu.arch, built_for):
            return f"{build} has no kernels for the {gpu.name} ({gpu.arch})"
    return None


def has_kernels(arch: str, built_for: Sequence[str]) -> bool:
    """Machine code for X.Y runs on X.Z when Z >= Y, and PTX on anything newer."""
    level = numbers(arch)[0]
    for code in built_for:
        oldest = 0 if code.startswith("compute") else level // 10 * 10
        if any(oldest <= at <= level for at in numbers(code)):
            return True
    return False


def _levels(cuda: tuple[int, int], torch: tuple[int, ...], cpu_arch: str) -> tuple[int, ...]:
    """The compute capabilities in a wheel, as 10 * major + minor.

    Source: pytorch/pytorch pull requests 175253 and 182849.
    """
    if cpu_arch == "aarch64":
        return (80, 90, *((100, 120) if cuda >= (12, 8) else ()), *((110,) if cuda[0] > 12 else ()))
    if cuda < (12, 0):
        return (37, 50, 60, 70, 75, 80, 86, 90)
    if cuda < (12, 8):
        return (50, 60, 70, 75, 80, 86, 90)
    has_volta = cuda[0] == 12 and (2, 8) <= torch[:2] <= (2, 10)
    return (*((70,) if has_volta else ()), 75, 80, 86, 90, 100, 120)
