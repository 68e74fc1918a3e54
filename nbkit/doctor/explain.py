"""Explain an error's text with the facts of a machine."""

from __future__ import annotations

from nbkit.doctor import symptoms
from nbkit.doctor.known_errors import recognise
from nbkit.errors import Finding, without_secrets
from nbkit.machine import Machine
from nbkit.survey import toolkit_for

# Where one message has several causes, a fault of the machine says which it is.
_SETTLED_BY = {
    "hip-no-device": ("bad-gfx-override", "two-masks", "cards-hidden", "upstream-torch-on-dcu"),
    "hip-wrong-targets": ("upstream-torch-on-dcu",),
    "no-kernel-image": ("torch-does-not-fit",),
}


def explain(text: str, machine: Machine) -> Finding | None:
    """None if the error is of no kind that we know."""
    recognised = recognise(text)
    if recognised is None:
        return None
    known, line = recognised
    evidence = {"error": without_secrets(line)}
    for fault in symptoms.of(machine):
        if fault.code in _SETTLED_BY.get(known.code, ()):
            return Finding(known.code, fault.summary, fault.remedy, {**evidence, **fault.evidence})
    evidence.update({name: machine.packages.get(name, "not installed") for name in known.shows})
    if known.code == "toolkit-not-loaded":
        found = [f"{kit} in {kit.root}" for kit in machine.toolkits if kit.activation()]
        evidence["toolkit"] = ", ".join(found) or "none was found here; install it first"
    arch = next((card.arch for card in machine.devices if card.kind in ("dcu", "rocm")), None)
    toolkit = toolkit_for(machine, "dcu", machine.torch_build) or toolkit_for(machine, "rocm", None)
    root = toolkit.root if toolkit else None
    remedy = known.remedy.format(arch=arch or "gfxNNN", root=root or "TOOLKIT")
    return Finding(known.code, known.cause, remedy, evidence)
