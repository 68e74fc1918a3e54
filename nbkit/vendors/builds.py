"""Which cards each of PyTorch's own builds can drive."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbkit.machine import Device, numbers

# The oldest Linux driver for each major version of CUDA; any minor version runs on it.
# Source, also for the ROCm table: astral-sh/uv, crates/uv-torch/src/backend.rs.
OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}

# The first ROCm build with kernels for each target. A build newer than the table is taken to
# keep them all.
FIRST_ROCM = {
    **dict.fromkeys(("gfx900", "gfx906", "gfx908", "gfx90a", "gfx1030", "gfx1100"), (5, 5)),
    "gfx942": (6, 0),
    **dict.fromkeys(("gfx1101", "gfx1102", "gfx1200", "gfx1201"), (6, 2, 4)),
    "gfx950": (7, 0),
    **dict.fromkeys(("gfx1150", "gfx1151"), (7, 2)),
}
VERIFIED_ROCM = (6, 0), (7, 2)


def misfit(
    kind: str, build: str, torch: tuple[int, ...], cards: Sequence[Device], cpu_arch: str
) -> str | None:
    """Why this build of this torch release cannot drive these cards; None if it can."""
    if kind == "cuda":
        return _cuda_misfit(build, torch, cards, cpu_arch)
    if kind == "rocm":
        if not build.startswith("rocm"):
            return f"a {build} build cannot use an AMD card"
        for card in cards:
            if card.arch and numbers(build) < FIRST_ROCM.get(card.arch, (99,)):
                return f"{build} has no kernels for the {card.name} ({card.arch})"
    return None


def _cuda_misfit(
    build: str, torch: tuple[int, ...], cards: Sequence[Device], cpu_arch: str
) -> str | None:
    tag = re.fullmatch(r"cu([0-9]+)([0-9])", build)
    if not tag:
        return f"a {build} build cannot use an NVIDIA card"
    cuda = int(tag[1]), int(tag[2])
    oldest = OLDEST_DRIVER.get(cuda[0], "0")
    for card in cards:
        if card.driver and numbers(card.driver) < numbers(oldest):
            return f"{build} needs driver {oldest} or newer, and this one is {card.driver}"
        for level in numbers(card.arch)[:1]:  # code for X.Y runs on X.Z when Z >= Y
            if not any(level // 10 * 10 <= at <= level for at in _levels(cuda, torch, cpu_arch)):
                return f"{build} has no kernels for the {card.name} ({card.arch})"
    return None


def _levels(cuda: tuple[int, int], torch: tuple[int, ...], cpu_arch: str) -> tuple[int, ...]:
    """The compute capabilities in a wheel, as 10 * major + minor.

    Source: pytorch/pytorch pull requests 175253 and 182849.
    """
    if cpu_arch == "aarch64":
        return (80, 90, *((100, 120) if cuda >= (12, 8) else ()), *((110,) if cuda[0] > 12 else ()))
    if cuda < (12, 0):
        return (37, 50, 60, 70, 75, 80, 86, 90)
    if cuda < (12, 8):
        return (50, 60, 70, 75, 80, 86, 90)
    has_volta = cuda[0] == 12 and (2, 8) <= torch[:2] <= (2, 10)
    return (*((70,) if has_volta else ()), 75, 80, 86, 90, 100, 120)
