"""Which of a machine's CUDA compilers suit a GPU and its driver."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from nbkit.display.message import command, message
from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Toolkit, numbers
from nbkit.vendors.nvidia.builds import OLDEST_DRIVER

NVRTC = "NVRTC"  # a Toolkit's name; an nvcc's is "CUDA"
OLDEST_RELEASE = (11, 2)  # the first that lists its architectures and gives NVRTC machine code

# Compute capabilities are written as 10 * major + minor.
OLDEST_LEVEL = {11: 35, 12: 50, 13: 75}  # in each major release
FIRST_RELEASE = {  # with machine code for each level above 86
    87: (11, 4),
    **dict.fromkeys((89, 90), (11, 8)),
    **dict.fromkeys((100, 101, 120), (12, 8)),
    **dict.fromkeys((103, 121), (12, 9)),
    **dict.fromkeys((88, 110), (13, 0)),
}
WHEELS = {
    "12.9": "nvidia-cuda-nvrtc-cu12",
    "13.0": "nvidia-cuda-nvrtc",
    "11.8": "nvidia-cuda-nvrtc-cu11",
}


def nvrtcs(host: Host) -> list[Toolkit]:
    """One NVRTC library of each version, without loading any. This Python's come first."""
    sites = list(filter(None, sys.path))
    folders = [found for site in sites for found in host.glob("nvidia/cu*/lib", site)]
    folders += [f"{site}/torch/lib" for site in sites]
    roots = [sys.prefix, *map(host.env.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))]
    roots += host.glob("/usr/local/cuda*")
    folders += [f"{root}/{lib}" for root in filter(None, roots) for lib in ("lib", "lib64")]
    folders += [*host.env.get("LD_LIBRARY_PATH", "").split(":"), *host.glob("/usr/lib/*-linux-gnu")]
    distinct: dict[str, Toolkit] = {}
    for folder in filter(None, folders):
        files = host.glob("libnvrtc*.so.*", folder)
        # The library's own name has only the major version. torch's copies carry a hash.
        for builtins in re.findall(r"/libnvrtc-builtins\.so\.(\d+\.\d+)$", "\n".join(files), re.M):
            name = rf"/libnvrtc(-[0-9a-f]{{8}})?\.so\.{numbers(builtins)[0]}(\.\d)?$"
            for file in filter(re.compile(name).search, files):
                distinct.setdefault(builtins, Toolkit("cuda", NVRTC, builtins, host.resolve(file)))
    return list(distinct.values())


def ranked(
    toolkits: Sequence[Toolkit], arch: str, driver: str | None, torch_build: str | None = None
) -> list[Toolkit]:
    """Those that can build kernels for this GPU, best first. Raises if there is none.

    Machine code comes before PTX, and nvcc before NVRTC; otherwise the order stands. A toolkit that
    is too new for the driver is a last resort if torch is as new: such a torch can work, through
    NVIDIA's forward compatibility package.
    """
    level = numbers(arch)[0]
    torchs = re.fullmatch(r"cu(\d+)\d", torch_build or "")
    misfits = {kit: _gpu_misfit(kit.version, level) for kit in toolkits}
    for kit in toolkits:
        if not (torchs and numbers(kit.version)[:1] <= (int(torchs[1]),)):
            misfits[kit] = misfits[kit] or _driver_misfit(kit.version, driver)

    def rank(kit: Toolkit) -> tuple[bool, ...]:
        too_new = _driver_misfit(kit.version, driver) is not None
        return too_new, not _has_machine_code(kit.version, level), kit.name == NVRTC

    if fitting := [kit for kit in toolkits if not misfits[kit]]:
        return sorted(fitting, key=rank)
    raise error(
        "no-compiler",
        f"No CUDA compiler here, nvcc or NVRTC, can build the kernels for {arch}.",
        _remedy(level, driver),
        **{str(kit): f"{why} ({kit.compiler})" for kit, why in misfits.items()},
    )


def _gpu_misfit(version: str | None, level: int) -> str | None:
    release = numbers(version)[:2]
    if not release:
        return None  # it may yet work
    if release < OLDEST_RELEASE:
        return "is older than CUDA {}.{}".format(*OLDEST_RELEASE)
    oldest = OLDEST_LEVEL[min(release[0], max(OLDEST_LEVEL))]
    return f"builds for sm_{oldest} and newer" if level < oldest else None


def _driver_misfit(version: str | None, driver: str | None) -> str | None:
    major = numbers(version)[:1]
    oldest = OLDEST_DRIVER.get(min(*major, max(OLDEST_DRIVER))) if major else None
    if driver and oldest and numbers(driver) < numbers(oldest):
        return f"needs driver {oldest} or newer, and this one is {driver}"
    return None


def _has_machine_code(version: str | None, level: int) -> bool:
    known = OLDEST_RELEASE if level <= 86 else (max(OLDEST_LEVEL), 1)  # newer than this table
    return numbers(version)[:2] >= FIRST_RELEASE.get(level, known)


def _remedy(level: int, driver: str | None) -> str:
    fitting = [v for v in WHEELS if not (_gpu_misfit(v, level) or _driver_misfit(v, driver))]
    if not fitting:
        oldest = f"sm_{OLDEST_LEVEL[11]} or newer, and driver {OLDEST_DRIVER[11]} or newer"
        return f"They need a GPU of {oldest}."
    best = max(fitting, key=lambda version: _has_machine_code(version, level))
    return message(
        "Run {}, or set CUDA_HOME to a CUDA {} toolkit.",
        command(f"install {WHEELS[best]}", "pip"),
        best[:2],
    )
