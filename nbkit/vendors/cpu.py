"""The host's processor and its C++ compiler."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator

from nbkit.display.message import command, message
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Machine, Toolkit, numbers
from nbkit.vendors.tools import ask, first_program, search
from nbkit.vendors.vendor import Vendor

COMPILERS = ("c++", "g++", "clang++")
OLDEST = 8  # the first major version of g++ that is known to build the kernels


def compiler(host: Host) -> str:
    chosen = host.env.get("CXX")
    if found := first_program(host, [chosen] if chosen else COMPILERS):
        return found
    raise error(
        "no-compiler",
        "No C++ compiler was found.",
        message(
            "Install g++ (`apt-get install g++`, `yum install gcc-c++` or {}), or set CXX to "
            "the path of one.",
            command("install cxx-compiler", "conda"),
        ),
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


def missing_compiler(machine: Machine) -> Finding | None:
    if machine.toolkits_of("cpu"):
        return None
    summary = "There is no C++ compiler, so training runs on the slower reference kernels."
    return Finding("no-compiler", summary, "Install g++.")


def old_compiler(machine: Machine) -> Finding | None:
    found = next(iter(machine.toolkits_of("cpu")), None)
    if not (found and found.version and numbers(found.version) < (OLDEST,)):
        return None
    return Finding(
        "compiler-too-old",
        f"The C++ compiler, version {found.version}, is too old for nbkit's kernels, so training "
        "runs on the slower reference kernels.",
        message(
            "Set CXX to g++ {} or newer. A cluster may have one under `module avail gcc`, and {} "
            "installs one.",
            OLDEST,
            command("install cxx-compiler", "conda"),
        ),
        {"compiler": str(found.compiler)},
    )


def symptoms(machine: Machine) -> Iterator[Finding]:
    yield from filter(None, (missing_compiler(machine), old_compiler(machine)))


VENDOR = Vendor(
    "cpu",
    "CPU",
    "cpu",
    lambda host: [],
    toolkits,
    dedicated_toolkit=False,
    arch_of=lambda module, index: platform.machine(),
    collectives="gloo",
    symptoms=symptoms,
)
