"""--dgl-autoload: a .pth file that turns the DGL bridge on in every Python of the environment.

It goes in as a wheel made on the spot, so that `nbkit undo` and `pip uninstall` both remove it.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nbkit.bridges import LIBRARIES
from nbkit.display.message import command, message, option
from nbkit.errors import error
from nbkit.hooks.autoload import pth_text
from nbkit.install.plan import Plan
from nbkit.install.steps import Request, Step

NAME = "nbkit-dgl-autoload"
_OPTION = option("dgl_autoload")


def with_the_bridge(request: Request) -> Request:
    """Asking for the hook is asking for DGL, so then a DGL that is unavailable is an error."""
    if request.dgl == "native":
        summary = message("{} turns on the bridge, which a native DGL does not use.", _OPTION)
        raise error("bad-option", summary, "Leave out one of the two.")
    if request.elsewhere:
        summary = message("{} has nothing to download.", _OPTION)
        raise error("bad-option", summary, "Give it when you install on the other machine.")
    return replace(request, dgl=request.dgl or "bridge")


def advice(installed: Mapping[str, str]) -> str:
    if NAME in installed:
        return (
            "DGL autoload is on, so plain `python script.py` can use DGL. "
            f"`pip uninstall {NAME}` turns it off."
        )
    return message(
        "Use DGL after `%load_ext nbkit`, or with {}. For plain `python script.py`, run {} once.",
        command("run script.py"),
        command("install --dgl-autoload"),
    )


def added_to(plan: Plan, installed: Mapping[str, str]) -> Plan:
    if installed.get(NAME) == _version():
        return plan
    reason = "A start-up hook, made here, that turns the DGL bridge on at `import dgl`."
    # No index is asked: whatever has that name there is a stranger's.
    step = Step((f"{NAME}==={_version()}",), reason, ("--no-index",))
    return replace(plan, steps=(*plan.steps, step))


def write_wheel(folder: Path) -> None:
    stem = f"{NAME.replace('-', '_')}-{_version()}"
    metadata = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {_version()}\n"
    files = {
        f"{NAME}.pth": pth_text(LIBRARIES),
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def _version() -> str:
    """It follows the hook's text, so that a later nbkit replaces an outdated hook."""
    return f"1+{zlib.crc32(pth_text(LIBRARIES).encode())}"
