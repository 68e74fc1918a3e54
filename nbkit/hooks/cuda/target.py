"""The device that stands for "cuda", and the notice for a program that leaves one idle.

This loads as soon as torch has, which may be in the middle of any import. So it touches no
device, and loads no plug-in, until a program first says "cuda".
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from importlib.util import find_spec
from typing import Any

import torch

from nbkit.display.console import notify
from nbkit.display.message import command, message
from nbkit.hooks import notices
from nbkit.hooks.cuda.variable import DEVICE
from nbkit.host import Host
from nbkit.machine import DeviceChoice
from nbkit.survey import parse_device, survey
from nbkit.vendors import VENDORS
from nbkit.vendors.vendor import Vendor

GPU = torch.device("cpu")  # the target when the CPU is chosen; `moves` knows it by its identity


def choice() -> DeviceChoice | None:
    text = os.environ.get(DEVICE) or "auto"
    return None if text == "off" else parse_device(text)


def plugin_vendors() -> list[Vendor]:
    """The vendors whose plug-in for torch is loaded or installed."""
    return [
        vendor
        for vendor in VENDORS.values()
        if vendor.plugin
        if hasattr(torch, vendor.torch_device)
        or vendor.plugin in sys.modules
        or find_spec(vendor.plugin)
    ]


def may_map() -> bool:
    """It does not parse the choice, because an error here would break `import torch`."""
    text = os.environ.get(DEVICE) or "auto"
    return bool(plugin_vendors()) if text == "auto" else text != "off"


def maps_to_the_cpu() -> bool:
    return os.environ.get(DEVICE, "").strip().lower().startswith("cpu")


def is_a_library(module: str | None) -> bool:
    """Whether it knows the real devices. torch.compile's guards have no module."""
    return (module or "torch").partition(".")[0] in _libraries()


@functools.cache
def _libraries() -> set[str | None]:
    return {"torch", "triton", "dgl", "nbkit", *(vendor.plugin for vendor in VENDORS.values())}


@functools.cache
def target() -> torch.device | None:
    """None leaves "cuda" as it is. A device with an index stands for every GPU."""
    chosen = choice()
    if chosen is None or (chosen.kind == "auto" and torch.cuda.is_available()):
        return None
    if chosen.kind == "auto":
        usable = (vendor for vendor in plugin_vendors() if _count(vendor))
        return next((torch.device(vendor.torch_device) for vendor in usable), None)
    if chosen.kind == "cpu":
        return GPU
    vendor = VENDORS[chosen.kind]
    if _count(vendor) <= (chosen.index or 0):
        from nbkit.backends.devices import choose_device

        choose_device(str(chosen))  # it raises the reason, and the fix
    if chosen.index is not None:
        return torch.device(vendor.torch_device, chosen.index)
    return None if vendor.torch_device == "cuda" else torch.device(vendor.torch_device)


def _count(vendor: Vendor) -> int:
    """Without starting the device, so that the program may still fork its workers."""
    try:
        if vendor.plugin and not hasattr(torch, vendor.torch_device):
            importlib.import_module(vendor.plugin)
    except Exception as failure:
        cause = f"{type(failure).__name__}: {failure}".strip().partition("\n")[0]
        text = f"{vendor.plugin} fails to import ({cause}), so torch cannot use the {vendor.name}. "
        notices.notify("plug-in", text + message("Run {}.", command("doctor")))
        return 0
    try:
        module = getattr(torch, vendor.torch_device)
        return int(module.device_count()) if module.is_available() else 0
    except (OSError, RuntimeError, AttributeError):
        return 0  # `notice_idle_accelerator` reports it if the program goes on to train


_looked_for_idle = False


def notice_idle_accelerator(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """Runs before each step of any optimizer, and looks at the machine once."""
    global _looked_for_idle
    if _looked_for_idle:
        return
    if not all(p.is_cpu for group in optimizer.param_groups for p in group["params"]):
        return
    _looked_for_idle = True
    chosen = choice()
    if (chosen and chosen.kind == "cpu") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    usable = [vendor.name for vendor in plugin_vendors() if _count(vendor)]
    if torch.cuda.is_available() or usable:
        name, fix = [*usable, "GPU"][0], "Look for its option, such as --gpu 0 or --device cuda."
    elif devices := survey(Host(), compilers=False).devices:
        name, fix = devices[0].name, message("torch cannot use it: run {}.", command("doctor"))
    else:
        return
    notify(f"nbkit: This program trains on the CPU, not on the machine's {name}. " + fix)
