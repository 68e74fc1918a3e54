"""Check a finding's advice to run `nbkit install` against what that would do on the machine."""

from __future__ import annotations

import re
from dataclasses import replace

from nbkit.errors import Finding, NbkitError
from nbkit.install.index import PYTORCH
from nbkit.install.plan import plan_install
from nbkit.install.steps import Request
from nbkit.machine import Machine
from nbkit.survey import parse_device

_COMMAND = r"`nbkit install(?: --device (?P<device>\w+))?(?: --dgl (?P<dgl>\w+))?`"


def vetted(finding: Finding, machine: Machine) -> Finding:
    """A sentence whose command would refuse, or change nothing, gives way to one that says so."""
    sentences = re.split(r"(?<=\.) (?=[A-Z`]|nbkit)", finding.remedy)
    for number, sentence in enumerate(sentences):
        if command := re.search(_COMMAND, sentence):
            sentences[number] = _why_not(machine, command["device"], command["dgl"]) or sentence
    return replace(finding, remedy=" ".join(sentences))


def _why_not(machine: Machine, device: str | None, dgl: str | None) -> str | None:
    request = Request(parse_device(device or "auto"), PYTORCH, dgl="none")
    try:
        plan = plan_install(machine, request)
        helps = plan.changes_stack
        if dgl:
            helps |= plan_install(machine, replace(request, dgl=dgl)).steps != plan.steps
    except NbkitError as failure:
        refusal = failure.finding
        if refusal.code == "no-device":
            return f"{refusal.summary} So an install cannot help here, only where there is one."
        return f"{refusal.summary} {refusal.remedy.removeprefix('Nothing was changed. ')}"
    return None if helps else "On this machine, nbkit install has nothing to change."
