"""How to get a working build of a package."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from nbkit.display.message import command, message
from nbkit.machine import Machine, numbers
from nbkit.survey import PYG_COMPANIONS
from nbkit.vendors import VENDORS

TORCH_COMPANIONS = ("torchvision", "torchaudio")
USE_THE_BRIDGE = message(
    "Run {}. The bridge runs DGL on any device and beside any torch: turn it on before "
    "`import dgl`, with `%load_ext nbkit` or `nbkit.enable_dgl()`, or use {}.",
    command("install --dgl bridge"),
    command("run script.py"),
)
USE_THE_STAND_INS = message(
    "Run {}, and restart Python. It installs nbkit's stand-ins for PyG's compiled companions, "
    "which work beside any torch.",
    command("install --pyg"),
)


def to_install(package: str) -> str | None:
    """For a package that is absent. None unless nbkit installs it."""
    if package in (*PYG_COMPANIONS, "torch_geometric"):
        return USE_THE_STAND_INS
    if package == "dgl":
        return USE_THE_BRIDGE
    if package == "torch":
        return message("Run {}.", command("install"))
    kind = next((kind for kind, vendor in VENDORS.items() if vendor.plugin == package), None)
    return kind and message("Run {}.", command(f"install --device {kind}"))


def to_replace(package: str | None, machine: Machine) -> str:
    """For a package whose compiled code does not fit this machine."""
    if package in PYG_COMPANIONS:
        return _to_replace_a_companion(package, machine)
    if package in TORCH_COMPANIONS:
        removal = command(f"uninstall {package}", "pip")
        return message("Run {}, and install it again from the index that torch came from.", removal)
    if package and (remedy := to_install(package)):
        return remedy
    options = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
    return message(
        "Install a build of {} that is made for this machine and this torch, or compile it "
        "here with {}, where NAME is its name on PyPI.",
        package or "that package",
        command(f"install {options} --no-binary NAME NAME", "pip"),
    )


def _to_replace_a_companion(package: str, machine: Machine) -> str:
    if machine.packages.get(canonicalize_name(package), "").endswith("+nbkit"):
        return message(
            "The {} that is installed here is nbkit's stand-in, which fits any torch, so keep it. "
            "Restart Python if it had imported another copy. If the error remains, attach it and "
            "the output of {} to a bug report.",
            package,
            command("info --json"),
        )
    return message(
        "Run {}, and restart Python. It replaces {} with nbkit's stand-in, which works beside any "
        "torch. Or uninstall it, and take its wheel from {}.",
        command("install --pyg --replace-broken"),
        package,
        pyg_wheel_page(machine),
    )


def pyg_wheel_page(machine: Machine) -> str:
    release, build = numbers(machine.packages.get("torch"))[:2], machine.torch_build or ""
    has_page = len(release) == 2 and re.fullmatch(r"cpu|cu\d+", build)
    page = "/torch-{}.{}.0+{}.html".format(*release, build) if has_page else ""
    return f"https://data.pyg.org/whl{page}, if that has one for this torch"
