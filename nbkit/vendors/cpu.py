"""The host's processor and its C++ compiler."""

from __future__ import annotations

import re

from nbkit.errors import NbkitError, error
from nbkit.host import Host
from nbkit.machine import Toolkit
from nbkit.vendors.vendor import Vendor, ask, first_program, search

COMPILERS = ("c++", "g++", "clang++")


def compiler(host: Host) -> str:
    chosen = host.env.get("CXX")
    if found := first_program(host, [chosen] if chosen else COMPILERS):
        return found
    raise error(
        "no-compiler",
        "No C++ compiler was found.",
        "Install g++ (`apt-get install g++`, `yum install gcc-c++` or `conda install "
        "cxx-compiler`), or set CXX to the path of one.",
        tried=f"CXX={chosen}" if chosen else f"{', '.join(COMPILERS)} on PATH",
    )


def toolkits(host: Host) -> list[Toolkit]:
    try:
        cxx = compiler(host)
    except NbkitError:
        return []
    version = search(r" ([0-9]+\.[0-9]+\.[0-9]+)(?:\s|$)", ask(host, cxx, "--version").output)
    return [Toolkit("cpu", "C++", version, cxx)]


def native_flags(arch: str) -> list[str]:
    """Flags that use every vector instruction of the processor that compiles."""
    return ["-march=native"] if arch in ("x86_64", "aarch64") else []


def instruction_set(host: Host) -> str:
    """What `native` means here. Clusters share one home folder between unlike nodes."""
    features = re.search(r"^(?:flags|Features)\s*:(.*)$", host.read("/proc/cpuinfo") or "", re.M)
    return " ".join(sorted(features[1].split())) if features else ""


VENDOR = Vendor("cpu", "processor", "cpu", lambda host: [], toolkits)
