"""All that is wrong with this machine: its symptoms, and what happens when it computes."""

from __future__ import annotations

from nbkit.doctor import symptoms
from nbkit.doctor.check import check_device, needs_new_kernel
from nbkit.doctor.explain import explain, last_error
from nbkit.errors import Finding, NbkitError
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import select

_GUESSES = ("torch-does-not-fit", "upstream-torch-on-dcu", "cann-pairing", "cann-missing-packages")


def examine(machine: Machine, choice: DeviceChoice, host: Host) -> list[Finding]:
    findings = _by_computing(machine, choice, host)
    last = explain(last_error(), machine)
    is_new = last and last.code not in [finding.code for finding in findings]
    return [last, *findings] if last and is_new else findings


def _by_computing(machine: Machine, choice: DeviceChoice, host: Host) -> list[Finding]:
    findings = symptoms.of(machine)
    try:
        selection = select(machine, choice)
        result = check_device(machine, selection, host)
    except NbkitError as failure:
        is_new = failure.finding.summary not in [finding.summary for finding in findings]
        return [*findings, failure.finding] if is_new else findings
    if selection.devices:  # it computes, which outranks the tables
        findings = [finding for finding in findings if finding.code not in _GUESSES]
    return [*findings, needs_new_kernel(selection)] if result["needs_activation"] else findings
