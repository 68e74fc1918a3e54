"""A vendor's plug-in for torch, or its own torch, from a wheel that the user supplies."""

from __future__ import annotations

from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.install import releases
from nbkit.install.stacks.upstream import torch_step
from nbkit.install.steps import Request, Stack, Step
from nbkit.machine import Machine, release_of
from nbkit.survey import Selection


def stack(machine: Machine, selection: Selection, request: Request) -> Stack:
    """The name is never looked for on PyPI, where it may be a stranger's."""
    vendor, result = selection.vendor, Stack()
    wheel = request.wheel(vendor.package)
    if not (wheel or request.works or vendor.depends_on_torch(machine)):
        raise error(
            "wheel-needed",
            f"The {vendor.name} needs its vendor's {vendor.package}.",
            message(
                "Nothing was changed. Get the wheel from {}, and run {}.",
                vendor.downloads or "the vendor",
                command(f"install --device {vendor.kind} --wheel URL_OR_PATH"),
            ),
        )
    if vendor.plugin and (wheel or not request.works):
        version = wheel.version if wheel else machine.packages[vendor.package]
        add_cpu_torch(result, machine, request, release_of(version), f"{vendor.plugin} {version}")
    if missing := tuple(name for name in vendor.needs if name not in machine.packages):
        result.steps.append(Step(missing, "Its toolkit imports these.", request.index.general))
    return result


def add_cpu_torch(
    result: Stack, machine: Machine, request: Request, version: str, plugin: str
) -> None:
    """A plug-in needs its own release of torch, and refuses to load beside a CUDA build."""
    in_place = release_of(machine.packages.get("torch")) == version and machine.torch_build == "cpu"
    if in_place or request.wheel("torch"):
        return
    release = releases.named(version)
    refusal = release.why_not_on(machine)
    if request.index.like_pypi and release.pypi_build(machine.system.arch) != "cpu":
        result.notes.append("PyPI has no CPU build of that torch, so pip's sources must add one.")
        refusal = refusal or ("PyPI has only a CUDA build of it" if request.pypi_only else None)
    if refusal:
        raise error(
            "no-fitting-torch",
            f"{plugin} needs torch {version} for the CPU, which is unavailable.",
            message("Nothing was changed. Try another {} or {}.", option("torch"), option("index")),
            **{f"torch {version}": refusal},
        )
    why = f"{plugin} needs exactly this torch, built for the CPU."
    result.steps.append(torch_step(machine, release, "cpu", request.index, why))
    result.torch = version
