"""Whether this notebook kernel must be restarted before it can use what was installed."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from nbkit.vendors import plugins

_MODULES = {"paddlepaddle": "paddle", "pillow": "PIL", "pyyaml": "yaml", "attrs": "attr"}
_MODULES["dgl-ascend"] = "dgl"


def stale_modules(packages: Iterable[str]) -> list[str]:
    """Those that this kernel imported before they changed. A shell command ends anyway."""
    names = {_MODULES.get(package, package.replace("-", "_")) for package in packages}
    if names & plugins():  # torch looks for its plug-ins only when it is first imported
        names.add("torch")
    return sorted(names & sys.modules.keys()) if "IPython" in sys.modules else []


def restart_advice(stale: list[str]) -> str:
    return f"Restart the kernel: it still holds the old {', '.join(stale)}." if stale else "Ready."
