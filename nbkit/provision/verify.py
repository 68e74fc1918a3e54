"""Compute on the device in a new process: before an install, to see what may stay, and after."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from nbkit.dgl_bridge import probe
from nbkit.display.message import command, message
from nbkit.doctor.check import CHECK_SECONDS, check_device
from nbkit.errors import NbkitError, error, fall_back
from nbkit.host import Host, Outcome
from nbkit.install.plan import plan_install
from nbkit.install.stacks import dgl
from nbkit.install.steps import Request
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import Selection, select


def with_what_works(request: Request, machine: Machine, host: Host) -> Request:
    """`request`, knowing whether the installed torch and DGL compute on the device."""
    request = replace(request, dgl_works=_dgl_works_unaided(machine, request, host))
    return replace(request, works=_works_against_the_tables(machine, request, host))


def verify_device(
    machine: Machine, selection: Selection, host: Host, changed: bool
) -> dict[str, Any]:
    try:
        return check_device(machine, selection, host)
    except NbkitError as failure:
        remedy = failure.finding.remedy
        if changed:
            remedy += message(
                "\nThe packages are installed; {} puts the earlier ones back.", command("undo")
            )
        raise NbkitError(replace(failure.finding, remedy=remedy)) from None


def verify_dgl(machine: Machine, selection: Selection, request: Request, host: Host) -> str | None:
    """A sentence that says that it works. A failure is an error only if DGL was asked for."""
    outcome = _try_dgl(selection, host, bridged=not dgl.installed(machine))
    if outcome.answer:
        return f"DGL {outcome.answer} computes on {selection}."
    failure = error(
        "dgl-check-failed",
        f"DGL is installed, but does not compute on {selection}.",
        message(
            "{} may say why, and {} puts the earlier packages back.",
            command("doctor"),
            command("undo"),
        ),
        error=outcome.last_error_line[:400],
    )
    if request.dgl:
        raise failure
    fall_back(failure.finding, "Everything else works.", every_time=True)
    return None


def _dgl_works_unaided(machine: Machine, request: Request, host: Host) -> bool | None:
    """None if there is no DGL but the bridge's, or no device here to try it on."""
    if request.dgl == "none" or request.arch or not dgl.installed(machine):
        return None
    try:
        selection = select(machine, request.device)
    except NbkitError:
        return None
    if machine.runtime == "slurm-login" and not selection.devices:
        return None
    return bool(_try_dgl(selection, host, bridged=False).answer)


def _try_dgl(selection: Selection, host: Host, bridged: bool) -> Outcome:
    device = str(DeviceChoice(selection.vendor.torch_device, selection.index))
    asked = {"device": device, "plugin": selection.vendor.plugin, "bridged": bridged}
    return host.call(probe.compute, CHECK_SECONDS, None, selection.activation, **asked)


def _works_against_the_tables(machine: Machine, request: Request, host: Host) -> bool:
    """The tables know the vendors' own wheels. This may be a container's, or a newer pairing."""
    with contextlib.suppress(NbkitError):
        if not plan_install(machine, replace(request, dgl="none", dgl_index=None)).changes_stack:
            return False
    try:
        selection = select(machine, request.device)
        return bool(selection.devices and check_device(machine, selection, host))
    except NbkitError:
        return False
