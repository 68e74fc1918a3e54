"""rocminfo and rocm-smi. Hygon's DTK ships its own under the same names, so one reader serves
AMD and Hygon and says whose each device is."""

from __future__ import annotations

import re
from collections.abc import Iterable

from nbkit.host import Host
from nbkit.machine import Device
from nbkit.vendors.tools import ask, first_program, search, tool_failure

FAILURES = (
    (
        "module is NOT loaded|Driver not initialized",
        "driver-not-loaded",
        "Install and load the GPU's kernel driver.",
    ),
    (
        "/dev/kfd.*No such file",
        "device-node-missing",
        "In a container, start it with `--device /dev/kfd --device /dev/dri` (for a DCU also "
        "`--device /dev/mkfd -v /opt/hyhal:/opt/hyhal`).",
    ),
    (
        "/dev/kfd.*Permission denied",
        "device-access-denied",
        "Join the groups video and render (`sudo usermod -aG video,render $USER`); log in again.",
    ),
)


def whose(output: str) -> str | None:
    """Whose tool printed this, where it shows. A Hygon processor alone proves nothing."""
    if re.search(r"hy\w+ module is|Device Type:\s+[HD]CU|^\s*[HD]CU\s+Temp", output, re.MULTILINE):
        return "dcu"
    return "rocm" if re.search(r"ROCm System Management|Vendor Name:\s+AMD", output) else None


def read_rocminfo(text: str, kind: str) -> list[Device]:
    gpus: list[Device] = []
    for agent in re.split(r"^\s*Agent [0-9]+\s*$", text, flags=re.MULTILINE):
        if search(r"Device Type:\s+(\w+)", agent) == "CPU":
            continue
        # The ISA names the architecture; on some DCUs the agent's name does not. A generic ISA,
        # such as gfx9-4-generic, is no target.
        archs = re.findall(r"amdhsa--(gfx[0-9a-f]{3,})\b(?!-)", agent)
        archs = archs or re.findall(r"^\s*Name:\s+(gfx[0-9a-f]{3,})\s*$", agent, re.MULTILINE)
        name = search(r"Marketing Name:(.*)$", agent)
        for arch in archs[:1] if "Device Type" in agent else archs:  # else it went through grep
            gpus.append(Device(kind, len(gpus), name or arch, arch=arch))
    return gpus


def read_smi(text: str, kind: str) -> list[Device]:
    """The table has no names and no architecture; AMD's newer one has PCI ids."""
    rows = re.findall(r"^\s*[0-9]+\s.*%.*$", text, re.MULTILINE)
    ids = [search(r"\b(0x[0-9a-f]{4})\b", row) for row in rows]
    name = "Hygon DCU" if kind == "dcu" else "AMD GPU"
    return [Device(kind, n, name, details={"pci_id": i} if i else {}) for n, i in enumerate(ids)]


def devices(
    host: Host, kind: str, if_unsigned: str, folders: Iterable[str], activation: str = ""
) -> list[Device]:
    """The devices of `kind`. Output that does not show its vendor counts as `if_unsigned`'s."""
    failure, folders = None, list(folders)
    for name in ("rocminfo", *(["hy-smi"] if kind == "dcu" else []), "rocm-smi"):
        tool = first_program(host, [name, *(f"{folder}/{name}" for folder in folders)])
        if tool is None:
            continue
        outcome = ask(host, tool, activation=activation)
        if ("dcu" if name == "hy-smi" else whose(outcome.output) or if_unsigned) != kind:
            continue
        found = (read_rocminfo if name == "rocminfo" else read_smi)(outcome.output, kind)
        # rocm-smi counts GPUs that this process may not open, so it cannot overrule rocminfo.
        if found and (failure is None or failure.finding.code == "probe-failed"):
            return found
        failure = failure or tool_failure(name, outcome, FAILURES)
    if failure:
        raise failure
    return []
