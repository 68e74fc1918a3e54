"""One module for each kind of device. None of them imports torch."""

from __future__ import annotations

from nbkit.vendors import amd, ascend, cpu, enflame, hygon, nvidia

# In the order that `--device auto` prefers. AMD is late because its processors bring one along.
VENDORS = {
    module.VENDOR.kind: module.VENDOR for module in (nvidia, hygon, ascend, enflame, amd, cpu)
}
