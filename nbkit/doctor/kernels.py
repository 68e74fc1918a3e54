"""Build nbkit's own kernel for a device that works, and compute with it there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbkit.display.console import Console
from nbkit.errors import NbkitError, fall_back
from nbkit.ext.toolchains import TOOLCHAINS
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.survey import Selection


def check_kernels(
    selection: Selection,
    devices: list[dict[str, Any]],
    run_kernel: Callable[[Target, str, Host, Console], None],
    host: Host,
    console: Console,
) -> bool:
    """Add to what `devices` have passed. False if there is no kernel to try on such a device."""
    # A plug-in's device has a kernel for each operator, and none for this addition.
    if not devices or selection.kind not in TOOLCHAINS or selection.vendor.plugin:
        return False
    try:
        for device in devices:
            run_kernel(Target(selection.kind, device["arch"]), device["device"], host, console)
            device["passed"].append("addition on nbkit's kernel")
    except NbkitError as failure:
        fall_back(failure.finding, "Training would run on the slower reference kernels.")
    return True
