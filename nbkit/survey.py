"""Look at a Host and write down a Machine."""

from __future__ import annotations

import contextlib
import re

from nbkit import platforms
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Device, DeviceChoice, Machine, Toolkit
from nbkit.vendors import VENDORS, nvidia

# The packages that an install adds, must keep in step with torch, or must not move.
WATCHED = (
    *("torch", "torchvision", "torchaudio", "numpy", "scipy", "matplotlib", "pandas", "pillow"),
    *("ipython", "ipykernel", "ipywidgets", "traitlets", "jupyter-client", "requests", "pip"),
)


def survey(host: Host) -> Machine:
    devices: list[Device] = []
    toolkits: list[Toolkit] = []
    findings: list[Finding] = []
    for vendor in VENDORS.values():
        try:
            devices += vendor.devices(host)
        except NbkitError as failure:
            findings.append(failure.finding)
        with contextlib.suppress(NbkitError):  # having no compiler is no fault
            compiler = vendor.compiler(host)
            toolkits.append(Toolkit(vendor.toolkit, compiler, _version_of(host, compiler)))
    packages = {name: found for name in WATCHED if (found := host.package_version(name))}
    return Machine(
        runtime=platforms.runtime(host),
        system=host.system(),
        python=host.python(),
        packages=packages,
        torch_build=torch_build(host),
        devices=tuple(devices),
        toolkits=tuple(toolkits),
        findings=tuple(findings),
    )


def select(
    machine: Machine, choice: DeviceChoice, card_needed: bool = True
) -> tuple[str, list[Device]]:
    """The kind of device that `choice` comes to here, and the cards that it covers."""
    if choice.kind == "cpu":
        return "cpu", []
    if machine.findings and (card_needed or choice.kind == "auto"):
        raise NbkitError(machine.findings[0])  # a broken driver must not pass for "no card"
    if not machine.devices:
        if choice.kind != "auto" and card_needed:
            raise NbkitError(nvidia.NO_CARD)
        return "cpu" if choice.kind == "auto" else choice.kind, []
    cards = [card for card in machine.devices if choice.index in (None, card.index)]
    if not cards:
        raise error(
            "no-device",
            f"There is no {choice}; this machine has {len(machine.devices)} card(s).",
            "Cards count from 0.",
        )
    return cards[0].kind, cards


def torch_build(host: Host) -> str | None:
    """Wheels from PyPI do not name their build in their version, so torch/version.py is read."""
    source = host.package_file("torch", "torch/version.py")
    if source is None:
        return None
    for name, spelling in (("hip", "rocm{}.{}"), ("cuda", "cu{}{}")):
        if found := re.search(rf"^{name}\b[^=\n]*= *['\"](\d+)\.(\d+)", source, re.MULTILINE):
            return spelling.format(*found.groups())
    return "cpu"


def _version_of(host: Host, compiler: str) -> str | None:
    found = re.search(r"[ V](\d+\.\d+\.\d+)(?:\s|$)", host.run([compiler, "--version"], 5).output)
    return found[1] if found else None
