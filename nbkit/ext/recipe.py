"""Say what to build. Making a recipe runs no compiler, so a cache hit needs none."""

from __future__ import annotations

import platform

from nbkit.errors import error
from nbkit.ext.sources import SOURCES, TRAINING, Variant
from nbkit.ext.toolchains import no_kernels, toolchain_for
from nbkit.ext.toolchains.contract import Recipe
from nbkit.ext.toolchains.cpu import CPU_FLAGS
from nbkit.host import Host
from nbkit.machine import Machine, Target
from nbkit.survey import Selection

__all__ = [
    "CPU_FLAGS",
    "SOURCES",
    "TRAINING",
    "Recipe",
    "Variant",
    "cpu_target",
    "recipe_for",
    "target_for",
]


def cpu_target() -> Target:
    return Target("cpu", platform.machine())


def target_for(machine: Machine, selection: Selection, arch: str | None) -> Target:
    """The architecture that was named, else the card's."""
    if selection.kind == "cpu":
        return cpu_target()
    if found := arch or next((card.arch for card in selection.cards), None):
        return Target(selection.kind, found)
    example = toolchain_for(selection.kind).example_arch
    trouble = next(
        (f for f in machine.findings if f.evidence.get("device") == selection.kind), None
    )
    raise error(
        "no-device",
        "There is no card here to read the architecture from.",
        f"Name it, as in `--arch {example}`.",
        **({"cause": f"{trouble.summary} {trouble.remedy}"} if trouble else {}),
    )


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
