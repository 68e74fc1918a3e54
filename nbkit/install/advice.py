"""Check a finding's advice to run `nbkit install` against what that would do on the machine."""

from __future__ import annotations

import re
from dataclasses import replace

from nbkit.display.message import Command, Message, excerpt, joined, message
from nbkit.errors import Finding, NbkitError
from nbkit.install.index import PYTORCH
from nbkit.install.plan import plan_install
from nbkit.install.steps import Request
from nbkit.machine import Machine
from nbkit.survey import parse_device

_SENTENCE_GAP = re.compile(r"(?<=\.) (?=[A-Z`]|nbkit|--)")


def vetted(finding: Finding, machine: Machine) -> Finding:
    """A sentence whose command would refuse, or change nothing, gives way to one that says so."""
    sentences = (_vetted(sentence, machine) for sentence in _sentences(finding.remedy))
    return replace(finding, remedy=joined(" ", sentences))


def _sentences(text: str) -> list[Message]:
    gaps = [-1, *(gap.start() for gap in _SENTENCE_GAP.finditer(text)), len(text)]
    return [excerpt(text, before + 1, after) for before, after in zip(gaps, gaps[1:])]


def _vetted(sentence: Message, machine: Machine) -> str:
    for part in sentence.parts:
        if isinstance(part, Command) and part.line.split()[:2] == ["nbkit", "install"]:
            words = part.arguments.split()[1:]
            if set(words[::2]) <= {"--device", "--dgl"}:  # a --wheel has yet to be fetched
                asked = dict(zip(words[::2], words[1::2]))
                return _why_not(machine, asked.get("--device"), asked.get("--dgl")) or sentence
    return sentence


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
            return message(
                "{} So an install cannot help here, only where there is one.", refusal.summary
            )
        return message(
            "{} {}", refusal.summary, refusal.remedy.removeprefix("Nothing was changed. ")
        )
    return None if helps else "On this machine, nbkit install has nothing to change."
