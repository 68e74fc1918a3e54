"""Compute on the device in a new process: before an install, to see what may stay, and after."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from nbkit.display.message import command, message
from nbkit.doctor.check import check_device
from nbkit.errors import NbkitError
from nbkit.host import Host
from nbkit.install.plan import plan_install
from nbkit.install.steps import Request
from nbkit.machine import Machine
from nbkit.provision.libraries import Libraries
from nbkit.survey import Selection, select


def with_what_works(request: Request, machine: Machine, host: Host) -> Request:
    """`request`, knowing whether the installed torch and graph libraries compute on the device."""
    request = replace(request, working=_working_libraries(machine, request, host))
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


def _working_libraries(machine: Machine, request: Request, host: Host) -> dict[str, bool]:
    """Empty if there is no device here to try them on."""
    try:
        selection = select(machine, request.device)
    except NbkitError:
        return {}
    if request.arch or (machine.runtime == "slurm-login" and not selection.devices):
        return {}
    return Libraries(machine, selection, request, host).working()


def _works_against_the_tables(machine: Machine, request: Request, host: Host) -> bool:
    """The tables know the vendors' own wheels. This may be a container's, or a newer pairing."""
    with contextlib.suppress(NbkitError):
        if not plan_install(
            machine, replace(request, dgl="none", dgl_index=None, pyg=None)
        ).changes_stack:
            return False
    try:
        selection = select(machine, request.device)
        return bool(selection.devices and check_device(machine, selection, host))
    except NbkitError:
        return False
