"""A Jupyter kernel that sources the vendor's script and then becomes ipykernel.

A restart reuses the old kernel's settings, and os.environ comes too late for the loader, so this
is the one way to give a notebook CANN or DTK. Sourcing at each start follows toolkit upgrades.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.host import Host, after_activation
from nbkit.launch.writing import write_own
from nbkit.machine import DeviceChoice, Machine, Toolkit
from nbkit.survey import select


def toolkit_to_load(machine: Machine, choice: DeviceChoice) -> Toolkit:
    selection = select(machine, choice, device_needed=False)
    toolkit = selection.toolkit if selection.activation else None
    if choice.kind == "auto" and toolkit is None:  # without the toolkit, a probe may see no device
        toolkit = next((kit for kit in machine.toolkits if kit.activation()), None)
    if toolkit is None:
        raise error(
            "no-toolkit",
            "No CANN or DTK was found, and nothing else needs a kernel of its own.",
            "If one is installed somewhere unusual, set ASCEND_HOME_PATH or ROCM_PATH to it.",
        )
    if "ipykernel" not in machine.packages:
        raise error(
            "not-installed",
            "ipykernel is not installed.",
            message("Run {}.", command("install ipykernel", "pip")),
        )
    return toolkit


def register(host: Host, name: str, title: str, python: str, activation: str) -> Path:
    """Write the kernel into the user's folder, which Jupyter reads whichever Python runs it."""
    from jupyter_core.paths import jupyter_data_dir  # it comes with ipykernel

    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise error("bad-option", f"{name!r} cannot name a kernel.", "Use a-z, 0-9, . _ and -.")
    folder = Path(jupyter_data_dir(), "kernels", name).absolute()
    present = host.read(str(folder / "kernel.json"))
    if present is not None and '"nbkit"' not in present:
        summary = f"There is already a kernel called {name}, and nbkit did not make it."
        raise error(
            "file-exists",
            summary,
            message("Nothing was changed. Choose another {}.", option("name")),
        )
    ipykernel = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {
        "argv": ["bash", str(folder / "start.sh"), *ipykernel],
        "display_name": title,
        "language": "python",
        "metadata": {"debugger": True, "nbkit": {"format": 1}},
    }
    remedy = "Set JUPYTER_DATA_DIR, for Jupyter too."
    write_own(folder / "start.sh", after_activation(activation), remedy)
    write_own(folder / "kernel.json", json.dumps(spec, indent=1), remedy)
    return folder
