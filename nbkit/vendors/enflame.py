"""Enflame GCUs and TopsRider."""

from __future__ import annotations

import re

from nbkit.host import Host
from nbkit.machine import Device, Toolkit
from nbkit.vendors.known import Component
from nbkit.vendors.tools import ask, first_program, search, table_rows, tool_failure
from nbkit.vendors.vendor import Vendor

SDK = "/opt/tops"


def devices(host: Host) -> list[Device]:
    smi = first_program(host, ("efsmi", "/usr/sbin/efsmi"))
    if smi is None:  # the driver and its tool often stay outside a container
        return [Device("gcu", n, "Enflame GCU") for n in range(len(host.glob("/dev/gcu[0-9]*")))]
    outcome = ask(host, smi)
    gcus = read_smi(outcome.output)
    if not gcus:
        raise tool_failure("efsmi", outcome)
    return gcus


def read_smi(text: str) -> list[Device]:
    """A GCU takes two rows. The second begins with a number too, and ends in a serial number."""
    driver, rows = search(r"Driver Ver: *([0-9.]+)", text), table_rows(text)
    gcus: list[Device] = []
    for first, second in zip(rows, rows[1:]):
        named = re.fullmatch(r"[0-9]+\s+([A-Za-z].*)", first[0])
        if named and re.search(r"\w+:\w+:\w+\.\w", " ".join(first[1:])):
            memory = search(r"([0-9]{1,9}) *MiB", " ".join(second))
            size = int(memory) if memory else None
            gcus.append(Device("gcu", len(gcus), named[1], driver, memory_mib=size))
    return gcus


def toolkits(host: Host) -> list[Toolkit]:
    """TopsRider is not known to leave a version file."""
    return [Toolkit("gcu", "TopsRider", None, root=SDK)] if host.exists(SDK) else []


TOPSRIDER = Component(
    "TopsRider",
    "toolkit-not-loaded",
    r"tops\w*|efrt|eccl",
    f"Install TopsRider in {SDK}, or use a container that has it.",
)

VENDOR = Vendor(
    "gcu",
    "Enflame GCU",
    "gcu",
    devices,
    toolkits,
    looks_for="efsmi or /dev/gcu0",
    plugin="torch_gcu",
    paddle_plugin="paddle-custom-gcu",
    downloads="Enflame's TopsRider",
    gres="gcu",
    variables=("TOPS_VISIBLE_DEVICES", "CUSTOM_DEVICE_ROOT"),
    pci=r"1e36:",
    components=(TOPSRIDER,),
)
