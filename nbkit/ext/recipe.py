"""Say what to build. Making a recipe runs no compiler, so a cache hit needs none."""

from __future__ import annotations

import platform

from nbkit.errors import error
from nbkit.ext.sources import SOURCES, TRAINING, Variant
from nbkit.ext.toolchains import no_kernels, toolchain_for
from nbkit.ext.toolchains.contract import Recipe
from nbkit.ext.toolchains.cpu import CPU_FLAGS
from nbkit.host import Host
from nbkit.machine import Target

__all__ = ["CPU_FLAGS", "SOURCES", "TRAINING", "Recipe", "Variant", "cpu_target", "recipe_for"]


def cpu_target() -> Target:
    return Target("cpu", platform.machine())


def recipe_for(target: Target, host: Host, variant: Variant = TRAINING) -> Recipe:
    toolchain = toolchain_for(target.kind)
    if not toolchain.supports(variant):
        raise no_kernels(target.kind, f"{variant} kernels")
    if platform.system() != "Linux":
        raise error(
            "unsupported-system",
            f"The kernels build on Linux only, and this is {platform.system()}.",
            "For full speed use Linux, a container or WSL.",
        )
    return toolchain.recipe(target, host, variant)
