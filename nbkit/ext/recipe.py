"""A build as a value. Making one runs no compiler, so a cache hit needs none."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import posixpath
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from nbkit.errors import error
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors import VENDORS, cpu, nvidia

SOURCES = Path(__file__).with_name("csrc")
KINDS = ("cpu", "cuda")

# No -ffast-math: infinities and the order of sums are part of the kernels' promises.
CPU_FLAGS = ["-O3", "-fopenmp", "-fno-math-errno"]
NVCC_FLAGS = ["-O3", "-std=c++17", "-Xcompiler", "-fPIC"]
# cpp_extension links torch's libraries. The kernels use none, so those links are dropped.
LINK_FLAGS = ["-Wl,--as-needed"]


# The files to compile for each family of kernels, in each folder of csrc/.
UNITS = {
    "cpu": {
        "training": ["bpr.cpp", "spmm.cpp", "top_k.cpp"],
        "sum": ["aggregate.cpp"],
        "extreme": ["aggregate.cpp"],
        "edgewise": ["combine.cpp", "softmax.cpp"],
    },
    "gpu": {
        "training": ["training.cu"],
        "sum": ["aggregate.cu"],
        "extreme": ["aggregate.cu"],
        "edgewise": ["edgewise.cu"],
    },
}


@dataclass(frozen=True)
class Variant:
    """One library's worth of kernels. A program builds only those that it uses."""

    family: str
    dtype: str = "float32"

    def __str__(self) -> str:
        return self.family if self == TRAINING else f"{self.dtype} {self.family}"

    @property
    def defines(self) -> list[str]:
        if self == TRAINING:
            return []
        return [
            f"-DNB_VALUE={self.dtype.capitalize()}",
            f"-DNB_EXTREME={self.family == 'extreme':d}",
        ]

    def units(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in (*UNITS[folder][self.family], "host.cpp")]


TRAINING = Variant("training")


@dataclass(frozen=True)
class Recipe:
    target: Target
    variant: Variant
    sources: dict[str, str] = field(repr=False)  # path under csrc/ -> text
    host_compiler: str
    host_flags: list[str]
    link_flags: list[str]
    device_compiler: str | None = None
    device_flags: list[str] = field(default_factory=list)
    instruction_set: str = ""

    @property
    def key(self) -> str:
        """A name that changes whenever the library would."""
        compilers = map(_identity, filter(None, (self.host_compiler, self.device_compiler)))
        facts = [asdict(self), list(compilers), platform.machine(), platform.libc_ver()]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return f"{self.target.kind}-{self.target.arch}-{digest[:16]}"


def cpu_target() -> Target:
    return Target("cpu", platform.machine())


def recipe_for(target: Target, host: Host, variant: Variant = TRAINING) -> Recipe:
    if target.kind not in KINDS:
        raise error(
            "no-kernels",
            f"This release has no compiled kernels for the {VENDORS[target.kind].card}.",
            "Nothing needs mending: plain torch gives the same results, more slowly.",
        )
    if platform.system() != "Linux":
        raise error(
            "unsupported-system",
            f"The kernels build on Linux only, and this is {platform.system()}.",
            "For full speed use Linux, a container or WSL.",
        )
    if target.kind == "cpu":
        return Recipe(
            target,
            variant,
            sources_of(variant.units("cpu")),
            cpu.compiler(host),
            host_flags=[*CPU_FLAGS, *cpu.native_flags(target.arch), *variant.defines],
            link_flags=[*LINK_FLAGS, "-fopenmp"],
            instruction_set=cpu.instruction_set(host),
        )
    return Recipe(
        target,
        variant,
        sources_of(variant.units("gpu")),
        cpu.compiler(host),
        host_flags=["-O2"],
        link_flags=LINK_FLAGS,
        device_compiler=nvidia.compiler(host),
        device_flags=[*NVCC_FLAGS, *variant.defines],
    )


def sources_of(units: list[str]) -> dict[str, str]:
    """These files of csrc/, and all that they include from there."""
    sources, waiting = {}, list(units)
    while waiting:
        name = waiting.pop()
        if name not in sources and (name in units or (SOURCES / name).is_file()):
            sources[name] = (SOURCES / name).read_text(encoding="utf-8")
            for header in re.findall(r'^#include "(.+)"', sources[name], re.MULTILINE):
                waiting.append(posixpath.normpath(posixpath.join(name, "..", header)))
    return sources


def _identity(compiler: str) -> tuple[str, int, int]:
    """Stands for the compiler's version: an upgrade changes the file."""
    status = os.stat(compiler)
    return os.path.realpath(compiler), status.st_size, int(status.st_mtime)
