"""The device check. `is_available()` alone proves nothing: it is True for a build that has no
kernels for the card."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from nbkit.doctor.explain import explain
from nbkit.errors import Finding, NbkitError, not_installed
from nbkit.host import Host, Outcome
from nbkit.machine import Machine
from nbkit.survey import Selection
from nbkit.vendors import VENDORS

CHECK_SECONDS = 300  # a first import from a network disk is slow, and CANN compiles operators


def check_device(machine: Machine, selection: Selection, host: Host) -> dict[str, Any]:
    """{"devices": [...], "needs_activation": bool}, or the reason for failing as an error.

    The check first runs as this process was started, and then inside the vendor's environment.
    """
    at_start = {name: host.env_at_start(name) for name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    devices, needs_activation = [], False
    for function, arguments in _calls(machine, selection):
        outcome = host.call(function, CHECK_SECONDS, at_start, **arguments)
        if not _passed(outcome) and selection.activation:
            outcome = host.call(function, CHECK_SECONDS, None, selection.activation, **arguments)
            needs_activation = True
        if not _passed(outcome):
            raise NbkitError(_failure(machine, selection, outcome))
        fallback = selection.cards[0].name if selection.cards else machine.system.cpu
        for device in outcome.answer["devices"]:
            framework = f"{outcome.answer['framework']} {outcome.answer['version']}"
            devices.append({**device, "name": device["name"] or fallback, "framework": framework})
    return {"devices": devices, "needs_activation": needs_activation}


def _calls(machine: Machine, selection: Selection) -> list[tuple[str, dict[str, Any]]]:
    vendor, packages = VENDORS[selection.kind], machine.packages
    place = {"device": vendor.torch_device, "index": selection.index}
    plugin = (vendor.plugin or "torch").replace("_", "-")
    calls: list[tuple[str, dict[str, Any]]] = []
    if "torch" in packages and plugin in packages:
        calls.append(("nbkit.doctor.compute:with_torch", {**place, "plugin": vendor.plugin}))
    paddle_here = {"gcu": "paddle-custom-gcu" in packages, "cpu": not calls}.get(selection.kind)
    if paddle_here and "paddlepaddle" in packages:
        calls.append(("nbkit.doctor.compute:with_paddle", place))
    if not calls:
        missing = plugin if "torch" in packages else "torch"
        raise not_installed("paddle-custom-gcu" if selection.kind == "gcu" else missing)
    return calls


def _passed(outcome: Outcome) -> bool:
    return bool(outcome.answer and outcome.answer["devices"])


def _failure(machine: Machine, selection: Selection, outcome: Outcome) -> Finding:
    evidence = {
        "error": "it sees no such device" if outcome.answer else outcome.last_error_line[:400]
    }
    if "torch" in machine.packages:
        evidence["torch"] = f"{machine.packages['torch']}, built for {machine.torch_build}"
    steering = VENDORS[selection.kind].variables
    evidence.update(
        {name: repr(machine.variables[name]) for name in steering if name in machine.variables}
    )
    unknown = Finding(
        "check-failed",
        f"Nothing can be computed on {selection}.",
        "Run `nbkit install` (in a notebook, `%accel install`) for a build that fits. If it has "
        "nothing to do, run `nbkit doctor`.",
        evidence,
    )
    known = explain(outcome.output, machine)
    if known is None or (known.code == "toolkit-not-loaded" and selection.activation):
        return unknown  # the toolkit was loaded, so that explanation cannot hold
    return replace(unknown, summary=f"{unknown.summary} {known.summary}", remedy=known.remedy)
