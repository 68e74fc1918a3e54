"""A Jupyter kernel that sources the vendor's script and then becomes ipykernel.

A restart reuses the old kernel's settings, and os.environ comes too late for the loader, so this
is the one way to give a notebook CANN or DTK. Sourcing at each start follows toolkit upgrades.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

from nbkit.errors import error
from nbkit.host import Host, after_activation


def register(host: Host, name: str, title: str, python: str, activation: str) -> Path:
    """Write the kernel into the user's folder, which Jupyter reads whichever Python runs it."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise error("bad-option", f"{name!r} cannot name a kernel.", "Use a-z, 0-9, . _ and -.")
    folder = _data_dir(host) / "kernels" / name
    present = host.read(str(folder / "kernel.json"))
    if present is not None and '"nbkit"' not in present:
        summary = f"There is already a kernel called {name}, and nbkit did not make it."
        raise error("exists", summary, "Nothing was changed. Choose another --name.")
    ipykernel = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {
        "argv": ["bash", str(folder / "start.sh"), *ipykernel],
        "display_name": title,
        "language": "python",
        "metadata": {"debugger": True, "nbkit": {"format": 1}},
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "start.sh").write_text(after_activation(activation), encoding="utf-8")
        (folder / "kernel.json").write_text(json.dumps(spec, indent=1), encoding="utf-8")
    except OSError as failure:
        summary = f"{folder} cannot be written: {failure.strerror}."
        raise error("read-only", summary, "Set JUPYTER_DATA_DIR, for Jupyter too.") from None
    return folder


def _data_dir(host: Host) -> Path:
    shared = host.env.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(host.env.get("JUPYTER_DATA_DIR") or Path(shared, "jupyter")).absolute()
