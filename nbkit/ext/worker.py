"""The subprocess that compiles a library and tries it out.

The device compiler is called directly, and cpp_extension.load compiles the host code and links.
load() cannot take .cu files beside a CPU-only torch, so this way a login node and CI build
exactly what a machine with a card does.
"""

from __future__ import annotations

import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from nbkit.ext.cache import LIBRARY

COMPILED = "nbkit: compiled"  # in the log, divides the build from the self-check


def work(library: str, build: dict[str, Any] | None, check: list[str] | None) -> bool:
    """Build `library` from the sources beside it, then run the `check`, each if given."""
    if build:
        _compile(Path(library).parent, **build)
    _log(COMPILED)
    if check:
        module, *target = check
        importlib.import_module(module).check_library(library, *target)
    return True


def _compile(
    folder: Path,
    arch: str,
    host_flags: list[str],
    link_flags: list[str],
    device_compiler: str | None,
    device_flags: list[str],
) -> None:
    import ninja
    from torch.utils import cpp_extension

    os.chdir(folder)
    # torch runs `ninja` from PATH, which lacks it when the environment was never activated.
    os.environ["PATH"] = os.pathsep.join([ninja.BIN_DIR, os.environ.get("PATH", os.defpath)])
    if device_compiler:
        link_flags = [*link_flags, *_nvcc(device_compiler, arch, device_flags)]
    cpp_extension.load(
        Path(LIBRARY).stem,
        sorted(map(str, folder.glob("csrc/*/*.cpp"))),
        extra_cflags=host_flags,
        extra_ldflags=link_flags,
        build_directory=str(folder),
        is_python_module=False,
        verbose=True,
    )


def _nvcc(nvcc: str, arch: str, flags: list[str]) -> list[str]:
    """Compile the device code, and return what the linker needs for it."""
    known = re.findall(r"compute_(\d+)\b", _output([nvcc, "--list-gpu-arch"]))
    command = [nvcc, *flags, "-ccbin", os.environ["CXX"], gencode(arch, list(map(int, known)))]
    command += ["-c", *map(str, Path("csrc").glob("*/*.cu")), "-o", "device.o"]
    _log(shlex.join(command))
    subprocess.run(command, check=True)
    # Each way of installing CUDA keeps its libraries elsewhere, and nvcc knows where.
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", _output([*command, "--dryrun"]), re.MULTILINE))
    folders = shlex.split(settings.get("LIBRARIES", ""))
    folders += [f"-L{settings['TOP']}/lib"] if "TOP" in settings else []  # NVIDIA's wheels
    return ["device.o", *map(shlex.quote, folders), "-lcudart_static", "-ldl", "-lrt", "-lpthread"]


def gencode(arch: str, known: list[int]) -> str:
    """Machine code for `arch`; for a card newer than nvcc, PTX that the driver compiles."""
    level = int(arch.removeprefix("sm_"))
    older = [other for other in known if other < level]
    if level in known or not older:  # a card too old for this nvcc is refused in its own words
        return f"-gencode=arch=compute_{level},code=sm_{level}"
    return f"-gencode=arch=compute_{max(older)},code=compute_{max(older)}"


def _output(command: list[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.stdout.decode(errors="replace")


def _log(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()
