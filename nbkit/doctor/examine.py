"""All that is wrong with this machine: its symptoms, and what happens when it computes."""

from __future__ import annotations

from dataclasses import dataclass, field

from nbkit.doctor import imports, symptoms
from nbkit.doctor.check import check_device, needs_new_kernel
from nbkit.errors import Finding, NbkitError
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import select

_GUESSES = ("torch-does-not-fit", "upstream-torch-on-dcu", "cann-pairing", "cann-missing-packages")


@dataclass
class Examination:
    findings: list[Finding]
    passed: list[tuple[str, str]] = field(default_factory=list)  # what was tried, and how it went


def examine(machine: Machine, choice: DeviceChoice, host: Host) -> Examination:
    result = Examination(symptoms.of(machine))
    try:
        _compute_and_import(result, machine, choice, host)
    except NbkitError as failure:
        if failure.finding.summary not in [finding.summary for finding in result.findings]:
            result.findings.append(failure.finding)
    return result


def _compute_and_import(
    result: Examination, machine: Machine, choice: DeviceChoice, host: Host
) -> None:
    selection = select(machine, choice)
    checked = check_device(machine, selection, host)
    result.passed += [(d["framework"], f"computes on {d['device']}") for d in checked["devices"]]
    if selection.devices:  # it computes, which outranks the tables
        result.findings = [finding for finding in result.findings if finding.code not in _GUESSES]
    activation = selection.activation if checked["needs_activation"] else ""
    if activation:
        result.findings.append(needs_new_kernel(selection))
    tried = imports.check_imports(machine, host, imports.STACK + imports.OTHERS, activation)
    if working := [module for module, failure in tried.items() if failure is None]:
        result.passed.append(("imports", ", ".join(working)))
    failures = list(filter(None, tried.values()))
    seen = {failure.code for failure in failures}  # what was seen replaces what was inferred
    result.findings = [
        finding for finding in result.findings if finding.code not in seen
    ] + failures
