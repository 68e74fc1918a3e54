"""Ascend: a CPU torch, the torch_npu that matches it and CANN, and what CANN forgets to ask for."""

from __future__ import annotations

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.install import releases
from nbkit.install.stacks.supplied import add_cpu_torch
from nbkit.install.stacks.upstream import is_as_asked
from nbkit.install.steps import Request, Stack, Step
from nbkit.machine import Machine, numbers, release_of
from nbkit.survey import Selection
from nbkit.vendors.ascend import torch_npu
from nbkit.vendors.ascend.torch_npu import CANN_NEEDS, release_key


def stack(machine: Machine, selection: Selection, request: Request) -> Stack:
    packages, supplied = machine.packages, request.wheel("torch-npu")
    if request.works and is_as_asked(machine, request) and not supplied:
        return Stack(notes=[f"torch {packages['torch']} and its torch_npu work, and stay."])
    cann = selection.toolkit.version if selection.toolkit else None
    if cann is None:
        raise error(
            "no-toolkit",
            "CANN was not found, or its version cannot be read, and that decides the torch_npu.",
            "Nothing was changed. Install CANN from hiascend.com, or set ASCEND_HOME_PATH to it.",
            tried="ASCEND_HOME_PATH, /usr/local/Ascend, ~/Ascend",
        )
    result = Stack()
    plugin = supplied.version if supplied else _plugin_for(machine, cann, request, result.notes)
    result.plugin = plugin
    if selection.arch == "950" and not supplied:
        result.notes.append("Which torch_npu suits an Ascend 950 is unverified.")
    add_cpu_torch(result, machine, request, release_of(plugin), f"torch_npu {plugin}")
    if packages.get("torch-npu") != plugin:
        wanted = supplied.location if supplied else f"torch_npu=={plugin}"
        reason = "You supplied it." if supplied else f"This is the torch_npu for CANN {cann}."
        result.steps.append(Step((wanted,), reason, request.index.general))

    missing = [name for name in CANN_NEEDS if name not in packages]
    reason = "CANN imports these without declaring them."
    if torch_npu.needs_numpy_1(cann):
        result.limits = ("numpy<2",)
        if numbers(packages.get("numpy", "2"))[0] >= 2:
            missing.insert(0, "numpy<2")
            reason += " CANN 8 uses names that NumPy 2 removed (verified for 8.2 only)."
    if missing:
        result.steps.append(Step(tuple(missing), reason, request.index.general))
    return result


def _plugin_for(machine: Machine, cann: str, request: Request, notes: list[str]) -> str:
    row = torch_npu.row_for(cann)
    python, asked = numbers(machine.python.version)[1], numbers(request.torch)
    pairings = torch_npu.pairings_for(cann)
    fitting = [
        pairing.version
        for pairing in pairings
        if python in pairing.pythons
        and numbers(pairing.version)[: len(asked)] == asked
        and not releases.named(release_of(pairing.version)).why_not_on(machine)
    ]
    if row is None or not fitting:
        known = (f"{p.version} (Python 3.{p.pythons[0]}-3.{p.pythons[-1]})" for p in pairings)
        raise error(
            "no-fitting-torch",
            f"No torch_npu{f' {request.torch}' if request.torch else ''} is known for CANN {cann} "
            f"on Python {machine.python.version} and this system.",
            message(
                "Nothing was changed. Use another Python or {}, or supply one with {}.",
                option("torch"),
                option("wheel"),
            ),
            known=", ".join(known) or "none for a CANN this old",
        )
    # The less that moves the better: the installed plug-in, then one for the installed torch.
    torch = release_of(machine.packages.get("torch")) if machine.torch_build == "cpu" else None
    installed = machine.packages.get("torch-npu")
    chosen = min(fitting, key=lambda version: (version != installed, release_of(version) != torch))
    if release_key(row) != release_key(cann):
        newer = release_key(cann) > release_key(next(iter(torch_npu.BY_CANN)))
        gap = "is newer than any that nbkit knows" if newer else "is not in Huawei's table"
        notes.append(f"CANN {cann} {gap}, so taking the row of {row} is unverified.")
    if chosen in torch_npu.NEWER_THAN_THE_TABLE:
        notes.append(f"torch_npu {chosen} is newer than Huawei's table, so the pair is unverified.")
    if (row, chosen) == torch_npu.FROM_THE_GUIDE:
        notes.append(
            message(
                "That pair is from Huawei's DGL guide; its table prefers {}.",
                option("torch", "2.12.0"),
            )
        )
    return chosen
