"""The host's processor and its C++ compiler."""

from __future__ import annotations

import re

from nbkit.errors import error
from nbkit.host import Host

COMPILERS = ("c++", "g++", "clang++")


def compiler(host: Host) -> str:
    chosen = host.env.get("CXX")
    for name in [chosen] if chosen else COMPILERS:
        if found := host.which(name):
            return found
    raise error(
        "no-compiler",
        "No C++ compiler was found.",
        "Install g++ (`apt-get install g++`, `yum install gcc-c++` or `conda install "
        "cxx-compiler`), or set CXX to the path of one.",
        tried=f"CXX={chosen}" if chosen else f"{', '.join(COMPILERS)} on PATH",
    )


def native_flags(arch: str) -> list[str]:
    """Flags that use every vector instruction of the processor that compiles."""
    return ["-march=native"] if arch in ("x86_64", "aarch64") else []


def instruction_set(host: Host) -> str:
    """What `native` means here. Clusters share one home folder between unlike nodes."""
    features = re.search(r"^(?:flags|Features)\s*:(.*)$", host.read("/proc/cpuinfo") or "", re.M)
    return " ".join(sorted(features[1].split())) if features else ""
