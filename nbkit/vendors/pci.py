"""The PCI bus shows that a device is present, even with no driver. It does not show access: a
container sees its host's whole bus."""

from __future__ import annotations

import re

from nbkit.host import Host
from nbkit.vendors.tools import ask


def functions(host: Host) -> list[str]:
    """Each as "vendor:device class", such as "10de:2330 0302"."""
    found = []
    for folder in host.glob("/sys/bus/pci/devices/*"):
        ids = [(host.read(f"{folder}/{name}") or "")[2:6] for name in ("vendor", "device", "class")]
        found.append("{}:{} {}".format(*ids))
    if not found and (lspci := host.which("lspci")):
        listed = re.findall(r"\[(\w{4})\]: .*\[(\w{4}:\w{4})\]", ask(host, lspci, "-nn").output)
        found = [f"{ids} {kind}" for kind, ids in listed]
    return found


def matching(host: Host, pattern: str) -> list[str]:
    return [function for function in functions(host) if re.match(pattern, function)]
