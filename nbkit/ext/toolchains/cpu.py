"""C++ with OpenMP, for the processor that compiles."""

from __future__ import annotations

from nbkit.ext.sources import Variant, sources_of, variants_in
from nbkit.ext.toolchains.contract import Driver, Recipe, Toolchain
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.vendors import cpu

# No -ffast-math: infinities and the order of sums are part of the kernels' promises.
CPU_FLAGS = ["-O3", "-fopenmp", "-fno-math-errno"]


def recipe(target: Target, host: Host, variant: Variant) -> Recipe:
    return Recipe(
        target,
        variant,
        sources_of(variant.units("cpu")),
        cpu.compiler(host),
        host_flags=[*CPU_FLAGS, *cpu.native_flags(target.arch), *variant.defines],
        link_flags=["-fopenmp"],
        instruction_set=cpu.instruction_set(host),
    )


def driver(target: Target, host: Host) -> Driver:
    cxx, native = cpu.compiler(host), cpu.native_flags(target.arch)
    return Driver([cxx, "-x", "c++", "-std=c++17", "-fPIC", *CPU_FLAGS, *native], [cxx, "-fopenmp"])


TOOLCHAIN = Toolchain(
    recipe,
    f"They need a C++17 compiler with OpenMP, such as g++ {cpu.OLDEST} or newer: set CXX to one.",
    variants=lambda: variants_in("cpu"),
    driver=driver,
)
