"""Hygon: only Hygon's own torch works, and it has no index, so the user supplies its address."""

from __future__ import annotations

from dataclasses import replace

from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.install.stacks.upstream import is_as_asked
from nbkit.install.steps import Request, Stack, Step, Wheel
from nbkit.machine import Machine, numbers
from nbkit.survey import Selection
from nbkit.vendors import hygon
from nbkit.vendors.hygon import DOWNLOADS

NUMPY_1 = "2.7.1+das.opt1.dtk25042"  # by one report, this build needs NumPy 1


def stack(machine: Machine, selection: Selection, request: Request) -> Stack:
    if selection.toolkit is None:
        raise error(
            "no-toolkit",
            "DTK was not found, and a DCU's torch must match it.",
            "Nothing was changed. Run `module load compiler/dtk`, or set ROCM_PATH to it.",
            tried=", ".join(("ROCM_PATH", *hygon.DTK_PLACES)),
        )
    installed = machine.packages.get("torch", "")
    if not request.wheel("torch") and not hygon.built_with(installed):  # as --download left it
        in_folder = [w for w in map(Wheel.parse, request.index.torch_wheels) if "dtk" in w.version]
        request = replace(request, wheels=(*in_folder[:1], *request.wheels))
    result, torch = Stack(), request.wheel("torch")
    built_with = hygon.built_with(torch.version if torch else installed)
    toolkit = hygon.best_for(machine.toolkits_of("dcu"), built_with) or selection.toolkit
    if built_with is None and torch:
        raise error(
            "wheel-does-not-fit",
            f"torch {torch.version} is not one of Hygon's builds, and no other works on a DCU.",
            f"Nothing was changed. Hygon's have dtk in their name, and are at {DOWNLOADS}.",
        )
    if not torch and not (is_as_asked(machine, request) and (built_with or request.works)):
        tag = "dtk" + "".join((toolkit.version or "").split("."))
        raise error(
            "wheel-needed",
            "A DCU needs Hygon's own build of torch, which no index serves.",
            message(
                "Nothing was changed. Under pytorch at {} find a wheel with {} and cp3{} in "
                "its name, then run {}.",
                DOWNLOADS,
                tag,
                numbers(machine.python.version)[1],
                command("install --device dcu --wheel URL_OR_PATH"),
            ),
            toolkit=f"{toolkit} in {toolkit.root}",
            torch=installed or "not installed",
        )

    versions = {wheel.name: wheel.version for wheel in request.wheels}
    doubted = versions if request.works else {"torch": installed, **versions}
    for name, version in doubted.items():
        result.notes += _compare(name, version, toolkit.version)
    result.notes.append(f"Using {toolkit} in {toolkit.root}.")
    wanted = [w.location for w in request.wheels if machine.packages.get(w.name) != w.version]
    if wanted and versions.get("torch") == NUMPY_1:
        wanted.append("numpy<2")
        result.limits = ("numpy<2",)
        result.notes.append("That this torch needs NumPy 1 is unverified.")
    if wanted:
        result.steps.append(Step(tuple(wanted), "Hygon's own builds.", request.index.general))
    return result


def _compare(name: str, version: str, dtk: str | None) -> list[str]:
    built_with = hygon.built_with(version)
    if built_with is None or built_with == dtk:
        return []
    if dtk is None or numbers(built_with)[:2] == numbers(dtk)[:2]:
        return [
            f"{name} is built with DTK {built_with}; that it works with this one is unverified."
        ]
    raise error(
        "wheel-does-not-fit",
        f"{name} {version} is built with DTK {built_with}, and this machine has DTK {dtk}.",
        message(
            "Nothing was changed. Give {} one for DTK {}, from {}.", option("wheel"), dtk, DOWNLOADS
        ),
    )
