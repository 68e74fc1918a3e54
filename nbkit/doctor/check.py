"""The device check. `is_available()` alone proves nothing: it is True for a build that has no
kernels for the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbkit.display.message import command, message
from nbkit.display.report import Table
from nbkit.doctor import compute
from nbkit.doctor.explain import explain
from nbkit.errors import Finding, NbkitError, not_installed
from nbkit.host import Host, Outcome
from nbkit.machine import Machine
from nbkit.survey import Selection
from nbkit.vendors.known import NEW_KERNEL

CHECK_SECONDS = 300  # a first import from a network disk is slow, and CANN compiles operators


def check_device(machine: Machine, selection: Selection, host: Host) -> dict[str, Any]:
    """{"devices": [...], "needs_activation": bool}, or the reason for failing as an error.

    The check first runs as this process was started, and then inside the vendor's environment.
    """
    at_start = {name: host.env_at_start(name) for name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    devices, needs_activation = [], False
    arguments: dict[str, Any] = {"kind": selection.kind, "index": selection.index}
    for function in _frameworks(machine, selection):
        outcome = host.call(function, CHECK_SECONDS, at_start, **arguments)
        if not _passed(outcome) and selection.activation:
            outcome = host.call(function, CHECK_SECONDS, None, selection.activation, **arguments)
            needs_activation = True
        if not _passed(outcome):
            raise NbkitError(_failure(machine, selection, outcome, host))
        fallback = selection.devices[0].name if selection.devices else machine.system.cpu
        for device in outcome.answer["devices"]:
            framework = f"{outcome.answer['framework']} {outcome.answer['version']}"
            devices.append({**device, "name": device["name"] or fallback, "framework": framework})
    return {"devices": devices, "needs_activation": needs_activation}


def _frameworks(machine: Machine, selection: Selection) -> list[Callable[..., Any]]:
    vendor, packages = selection.vendor, machine.packages
    calls: list[Callable[..., Any]] = []
    if "torch" in packages and vendor.package in packages:
        calls.append(compute.with_torch)
    on_paddle = not calls if vendor.kind == "cpu" else vendor.paddle_plugin in packages
    if on_paddle and "paddlepaddle" in packages:
        calls.append(compute.with_paddle)
    if not calls:
        missing = vendor.package if "torch" in packages else "torch"
        raise not_installed(vendor.paddle_plugin or missing)
    return calls


def _passed(outcome: Outcome) -> bool:
    return bool(outcome.answer and outcome.answer["devices"])


def _failure(machine: Machine, selection: Selection, outcome: Outcome, host: Host) -> Finding:
    evidence = {
        "error": "it sees no such device" if outcome.answer else outcome.last_error_line[:400]
    }
    if "torch" in machine.packages:
        evidence["torch"] = f"{machine.packages['torch']}, built for {machine.torch_build}"
    steering = selection.vendor.variables
    evidence.update(
        {name: repr(machine.variables[name]) for name in steering if name in machine.variables}
    )
    unknown = Finding(
        "check-failed",
        f"Nothing can be computed on {selection}.",
        message(
            "Run {} for a build that fits. If the error remains, attach it and "
            "the output of {} to a bug report.",
            command("install"),
            command("info --json"),
        ),
        evidence,
    )
    known = explain(outcome.output, machine, host)
    if known is None or (known.code == "toolkit-not-loaded" and selection.activation):
        return unknown  # the toolkit was loaded, so that explanation cannot hold
    summary = message("{} {}", unknown.summary, known.summary)
    return Finding(unknown.code, summary, known.remedy, {**known.evidence, **evidence})


def needs_new_kernel(selection: Selection) -> Finding:
    toolkit = selection.toolkit
    return Finding(
        "toolkit-not-loaded",
        f"The {selection.kind} works, but not in this process: it was started without {toolkit}.",
        message("{} In a shell, run:\n{}", NEW_KERNEL, selection.activation),
        {"toolkit": f"{toolkit} in {toolkit and toolkit.root}"},
    )


def tables(result: dict[str, Any]) -> list[Table]:
    def rows(device: dict[str, Any]) -> list[tuple[str, str]]:
        facts = device["properties"]
        memory = facts.get("total_memory", "")
        known = {
            "name": device["name"],
            "memory": memory.isdigit() and f"{int(memory) / 2**30:.0f} GiB",
            "architecture": device["arch"],
            "multiprocessors": facts.get("multi_processor_count"),
            "passed": ", ".join(device["passed"]),
        }
        return [(name, value) for name, value in known.items() if value]

    return [Table(f"{d['framework']} works on {d['device']}", rows(d)) for d in result["devices"]]
