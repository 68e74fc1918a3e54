"""CUDA, through the nvcc that best suits the GPU and its driver, or else through NVRTC."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from functools import reduce
from pathlib import Path

from nbkit.errors import NbkitError
from nbkit.ext.sources import Variant, sources_of
from nbkit.ext.toolchains import nvrtc
from nbkit.ext.toolchains.contract import Driver, Recipe, Toolchain, rpath, run
from nbkit.host import Host
from nbkit.machine import Target, Toolkit
from nbkit.survey import torch_build
from nbkit.vendors import cpu, nvidia
from nbkit.vendors.nvidia.choice import NVRTC, ranked

NVCC_FLAGS = ["-O3", "-std=c++17", "-Xcompiler", "-fPIC"]
ASK_SECONDS = 120


def recipe(target: Target, host: Host, variant: Variant) -> Recipe:
    """Every compiler that fits is a fallback for the one before: an nvcc may refuse this g++."""
    recipes = [
        (nvrtc.recipe if kit.name == NVRTC else _nvcc_recipe)(
            target, host, variant, str(kit.compiler)
        )
        for kit in _ranked(nvidia.toolkits(host), target, host)
    ]
    return reduce(lambda rest, first: replace(first, fallback=rest), reversed(recipes))


def _ranked(toolkits: list[Toolkit], target: Target, host: Host) -> list[Toolkit]:
    return ranked(toolkits, target.arch, nvidia.driver_version(host), torch_build(host))


def _nvcc_recipe(target: Target, host: Host, variant: Variant, nvcc: str) -> Recipe:
    return Recipe(
        target,
        variant,
        sources_of(variant.units("gpu")),
        cpu.compiler(host),
        host_flags=["-O2"],
        link_flags=["-lcudart_static", "-ldl", "-lrt", "-lpthread"],
        device_compiler=nvcc,
        device_flags=[*NVCC_FLAGS, *_ccbin(host), *variant.defines],
    )


def _ccbin(host: Host) -> list[str]:
    """Left alone, nvcc takes gcc, and Debian's and Ubuntu's takes one that is old enough for it."""
    return ["-ccbin", cpu.compiler(host)] if host.env.get("CXX") or not host.which("gcc") else []


def compile_device(recipe: Recipe) -> list[str]:
    if nvrtc.is_used_by(recipe):
        return nvrtc.compile_device(recipe)
    host, nvcc = Host(), str(recipe.device_compiler)
    command = [nvcc, *recipe.device_flags, _gencode(recipe.target.arch, host, nvcc)]
    run([*command, "-c", *map(str, Path("csrc").glob("*/*.cu")), "-o", "device.o"])
    return ["device.o", *(f"-L{folder}" for folder in _library_folders(host, command))]


def driver(target: Target, host: Host) -> Driver:
    """The user's files have host code, so they need nvcc."""
    try:
        nvccs = [kit for kit in nvidia.toolkits(host) if kit.name != NVRTC]
        nvcc = str(_ranked(nvccs, target, host)[0].compiler)
    except NbkitError:
        nvcc = nvidia.compiler(host)  # which will say what it lacks
    command = [nvcc, *_ccbin(host), _gencode(target.arch, host, nvcc)]
    search = []
    for folder in _library_folders(host, command):
        # The stubs stand in for the driver when linking, and must never be loaded.
        search += [f"-L{folder}", *([] if folder.endswith("stubs") else rpath(folder))]
    return Driver([*command, "-x", "cu", *NVCC_FLAGS], command, search, search)


def _gencode(arch: str, host: Host, nvcc: str) -> str:
    listed = host.run([nvcc, "--list-gpu-arch"], ASK_SECONDS, is_probe=True).output
    code = nvrtc.code_for(arch, [int(level) for level in re.findall(r"compute_(\d+)\b", listed)])
    return f"-gencode=arch={code.replace('sm_', 'compute_')},code={code}"


def _library_folders(host: Host, command: list[str]) -> list[str]:
    """Each way of installing CUDA keeps its libraries elsewhere, and nvcc knows where."""
    said = host.run([*command, "--dryrun", "-c", "any.cu"], ASK_SECONDS, is_probe=True).output
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", said, re.MULTILINE))
    folders = [word[2:] for word in shlex.split(settings.get("LIBRARIES", "")) if word[:2] == "-L"]
    return folders + ([f"{settings['TOP']}/lib"] if "TOP" in settings else [])  # NVIDIA's wheels


TOOLCHAIN = Toolchain(
    recipe,
    "Set CXX to a g++ that this compiler accepts, or CUDA_HOME to another toolkit. If the error "
    "is in nbkit's source, attach the log to a bug report.",
    compile_device,
    driver=driver,
)
