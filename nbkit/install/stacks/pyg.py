"""PyTorch Geometric, and nbkit's stand-in for each compiled companion that is missing."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from nbkit.display.message import command, message, option
from nbkit.errors import Finding, error
from nbkit.install import standins
from nbkit.install.steps import Extra, Request, Stack, Step
from nbkit.machine import Machine, numbers
from nbkit.survey import Selection

NAME = "torch-geometric"
COMPANIONS: dict[str, str] = {canonicalize_name(module): module for module in standins.VERSIONS}
BESIDE, REPLACING = "beside", "replacing"  # the routes: what becomes of a broken companion

# The first torch that each line of PyG supports, from PyG's changelog. It declares none of them.
_FIRST_TORCH = {"2.7": (2, 6), "2.8": (2, 9)}
_METIS = Extra("METIS, which only partitioning needs")


def stack(machine: Machine, selection: Selection, request: Request, base: Stack) -> Stack:
    supplied = request.wheel("torch")
    torch = supplied.version if supplied else base.torch or machine.packages.get("torch")
    too_new = [line for line, first in _FIRST_TORCH.items() if numbers(torch) < first]
    wanted = f"{NAME}<{too_new[0]}" if too_new else NAME
    if not request.pyg:
        may_come = request.has_project and too_new and NAME not in machine.packages
        return Stack(limits=(wanted,) if may_come else ())
    if torch is None:
        remedy = message("Leave out {}.", option("pyg"))
        raise error("bad-option", "PyG needs torch, and none is planned.", remedy)
    result, general = companions(machine, request), request.index.general
    if NAME not in machine.packages:
        reason = f"PyG {too_new[0]} needs a newer torch." if too_new else "PyG is pure Python."
        result.steps.insert(0, Step((wanted,), reason, general))
    if result.steps and "pymetis" not in machine.packages:
        reason = "The stand-ins partition graphs with it."
        result.steps.append(Step(("pymetis",), reason, general, optional=_METIS))
    return result


def companions(machine: Machine, request: Request) -> Stack:
    result, wanted = Stack(), []
    for name, module in COMPANIONS.items():
        works = request.working.get(name)
        if not _is_real(name, machine, request):
            wanted += [module] if machine.packages.get(name) != standins.VERSIONS[module] else []
        elif works is False and request.pyg == REPLACING:
            wanted.append(module)
        elif works is False:
            result.notes.append(message("{} {}", broken(name).summary, broken(name).remedy))
        else:
            why = "it computes on the device" if works else "it cannot be tried on the device yet"
            result.notes.append(f"The installed {name} stays: {why}.")
    if wanted:
        pins = tuple(f"{module}==={standins.VERSIONS[module]}" for module in wanted)
        reason = "nbkit's stand-ins for PyG's compiled companions. They are made here."
        result.steps.append(Step(pins, reason, make=partial(_make_wheels, wanted)))
    return result


def owns(name: str) -> bool:
    return name in (NAME, *COMPANIONS, "pymetis")


def is_standin(version: str | None) -> bool:
    return bool(version and version.endswith(standins.LOCAL_VERSION))


def _is_real(name: str, machine: Machine, request: Request) -> bool:
    """Whether a copy other than nbkit's is installed, perhaps as torch-scatter-rocm."""
    version = machine.packages.get(name)
    return not is_standin(version) if version else name in request.working


def broken(name: str, **evidence: str) -> Finding:
    return Finding(
        "pyg-check-failed",
        f"The installed {name} does not compute on this device.",
        message(
            "{} puts nbkit's stand-in in its place.", command("install --pyg --replace-broken")
        ),
        evidence,
    )


def _make_wheels(modules: list[str], folder: Path) -> list[Path]:
    return [standins.make_wheel(module, folder) for module in modules]
