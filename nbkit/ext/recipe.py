"""Say what to build. Making a recipe compiles nothing, so a cache hit is quick."""

from __future__ import annotations

import platform
from collections.abc import Iterable

from nbkit.errors import error, fall_back
from nbkit.ext.sources import SOURCES, TRAINING, Variant
from nbkit.ext.toolchains import no_kernels, toolchain_for
from nbkit.ext.toolchains.contract import Recipe
from nbkit.ext.toolchains.cpu import CPU_FLAGS
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.survey import select, survey, target_for

__all__ = ["CPU_FLAGS", "SOURCES", "TRAINING", "Recipe", "Variant"]


def cpu_target() -> Target:
    return Target("cpu", platform.machine())


def choose_target(host: Host, choice: DeviceChoice, arch: str | None) -> tuple[Target, bool]:
    """What to build for, and whether such a device is here to try it on."""
    if choice.kind == "cpu" and not arch:
        return cpu_target(), True
    machine = survey(host, compilers=False)
    selection = select(machine, choice, device_needed=False, arch=arch)
    if selection.passed_over:
        fall_back(selection.passed_over, "Building for the CPU.")
    return target_for(machine, selection, arch), not arch


def operator_variants(target: Target, dtypes: Iterable[str]) -> list[Variant]:
    """The libraries of the graph operators for these dtypes, with those that serve every dtype."""
    known = [variant for variant in toolchain_for(target.kind).variants() if variant != TRAINING]
    wanted = []
    for dtype in dtypes:
        if not (typed := [variant for variant in known if variant.dtype == dtype]):
            raise no_kernels(target.kind, f"{dtype} kernels")
        wanted += [*typed, *(variant for variant in known if variant.is_built_once)]
    return list(dict.fromkeys(wanted))


def recipe_for(target: Target, host: Host, variant: Variant = TRAINING) -> Recipe:
    toolchain = toolchain_for(target.kind)
    if variant not in toolchain.variants():
        raise no_kernels(target.kind, f"{variant} kernels")
    if platform.system() != "Linux":
        raise error(
            "unsupported-system",
            f"The kernels build on Linux only, and this is {platform.system()}.",
            "For full speed use Linux, a container or WSL.",
        )
    return toolchain.recipe(target, host, variant)
