"""rocminfo and rocm-smi. Hygon's DTK ships its own under the same names, so one reader serves
AMD and Hygon and says whose each device is."""

from __future__ import annotations

import re
from collections.abc import Iterable

from nbkit.errors import NbkitError
from nbkit.host import Host
from nbkit.machine import Device
from nbkit.vendors.tools import UNREADABLE, ask, search, tool_failure

FAILURES = (
    (
        r"WSL environment detected(?s:.*)hsa_init Failed",
        "wsl-gpu-hidden",
        "Under WSL, ROCm 7.2 sees the GPU only after `export HSA_ENABLE_DXG_DETECTION=1`, before "
        "Python starts. If that does not help, install AMD's Windows driver for this ROCm.",
    ),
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
# rocm-smi and hy-smi count GPUs that this process may not open, so they cannot overrule these.
NO_ACCESS = ("device-node-missing", "device-access-denied")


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
    failures: list[NbkitError] = []
    for name, tool in _tools(host, kind, list(folders)):
        if name != "rocminfo" and any(failure.finding.code in NO_ACCESS for failure in failures):
            break
        outcome = ask(host, tool, activation=activation)
        if ("dcu" if name == "hy-smi" else whose(outcome.output) or if_unsigned) != kind:
            continue
        if found := (read_rocminfo if name == "rocminfo" else read_smi)(outcome.output, kind):
            return found
        # A rocminfo that lists only processors has been understood.
        understood = set(re.findall(r"Device Type:\s+(\w+)", outcome.output)) == {"CPU"}
        failure = tool_failure(name, outcome, FAILURES, understood)
        # If hy-smi ran well, the driver works, whatever another vendor's rocminfo says.
        ran_well = name == "hy-smi" and failure.finding.code == UNREADABLE
        failures.insert(0 if ran_well else len(failures), failure)
    if failures:
        raise failures[0]
    return []


def _tools(host: Host, kind: str, folders: list[str]) -> list[tuple[str, str]]:
    """Every copy of each, since the one on PATH may be the other vendor's."""
    found: dict[str, tuple[str, str]] = {}
    for name in ("rocminfo", *(["hy-smi"] if kind == "dcu" else []), "rocm-smi"):
        for tool in filter(None, map(host.which, [name, *(f"{f}/{name}" for f in folders)])):
            found.setdefault(f"{name} {host.resolve(tool)}", (name, tool))
    return list(found.values())
