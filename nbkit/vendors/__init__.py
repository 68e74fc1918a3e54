"""One module for each kind of device. None of them imports torch."""

from __future__ import annotations

from nbkit.vendors import amd, ascend, cpu, enflame, hygon, nvidia
from nbkit.vendors.known import Component
from nbkit.vendors.vendor import Vendor

# In the order that `--device auto` prefers. AMD is late because its processors bring a GPU along.
VENDORS: dict[str, Vendor] = {
    module.VENDOR.kind: module.VENDOR for module in (nvidia, hygon, ascend, enflame, amd, cpu)
}


def device_kinds() -> list[str]:
    """What --device takes."""
    return list(dict.fromkeys(["auto", "cpu", *VENDORS]))


def plugins() -> set[str]:
    """The modules that torch loads when it is first imported, so a new one needs a restart."""
    return {vendor.plugin for vendor in VENDORS.values() if vendor.plugin}


def components() -> list[Component]:
    return [component for vendor in VENDORS.values() for component in vendor.components]
