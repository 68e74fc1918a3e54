"""CUDA, through nvcc."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from nbkit.ext.sources import Variant, sources_of
from nbkit.ext.toolchains.contract import Driver, Recipe, Toolchain, rpath, run
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors import cpu, nvidia

NVCC_FLAGS = ["-O3", "-std=c++17", "-Xcompiler", "-fPIC"]
ASK_SECONDS = 120


def recipe(target: Target, host: Host, variant: Variant) -> Recipe:
    return Recipe(
        target,
        variant,
        sources_of(variant.units("gpu")),
        cpu.compiler(host),
        host_flags=["-O2"],
        link_flags=["-lcudart_static", "-ldl", "-lrt", "-lpthread"],
        device_compiler=nvidia.compiler(host),
        device_flags=[*NVCC_FLAGS, *variant.defines],
    )


def compile_device(recipe: Recipe) -> list[str]:
    host, nvcc = Host(), str(recipe.device_compiler)
    command = [nvcc, *recipe.device_flags, "-ccbin", recipe.host_compiler]
    command.append(gencode(recipe.target.arch, _known_levels(host, nvcc)))
    run([*command, "-c", *map(str, Path("csrc").glob("*/*.cu")), "-o", "device.o"])
    return ["device.o", *(f"-L{folder}" for folder in _library_folders(host, command))]


def driver(target: Target, host: Host) -> Driver:
    nvcc = nvidia.compiler(host)
    command = [nvcc, "-ccbin", cpu.compiler(host), gencode(target.arch, _known_levels(host, nvcc))]
    search = []
    for folder in _library_folders(host, command):
        # The stubs stand in for the driver when linking, and must never be loaded.
        search += [f"-L{folder}", *([] if folder.endswith("stubs") else rpath(folder))]
    return Driver([*command, "-x", "cu", *NVCC_FLAGS], command, search, search)


def _known_levels(host: Host, nvcc: str) -> list[int]:
    listed = host.run([nvcc, "--list-gpu-arch"], ASK_SECONDS).output
    return [int(level) for level in re.findall(r"compute_(\d+)\b", listed)]


def _library_folders(host: Host, command: list[str]) -> list[str]:
    """Each way of installing CUDA keeps its libraries elsewhere, and nvcc knows where."""
    said = host.run([*command, "--dryrun", "-c", "any.cu"], ASK_SECONDS).output
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", said, re.MULTILINE))
    folders = [word[2:] for word in shlex.split(settings.get("LIBRARIES", "")) if word[:2] == "-L"]
    return folders + ([f"{settings['TOP']}/lib"] if "TOP" in settings else [])  # NVIDIA's wheels


def gencode(arch: str, known: list[int]) -> str:
    """Machine code for `arch`; for a GPU newer than nvcc, PTX that the driver compiles."""
    level = int(arch.removeprefix("sm_"))
    older = [other for other in known if other < level]
    if level in known or not older:  # a GPU too old for this nvcc is refused in its own words
        return f"-gencode=arch=compute_{level},code=sm_{level}"
    return f"-gencode=arch=compute_{max(older)},code=compute_{max(older)}"


TOOLCHAIN = Toolchain(
    recipe,
    "Set CUDA_HOME to a toolkit that supports this GPU, and CXX to a g++ it accepts.",
    compile_device,
    driver=driver,
)
