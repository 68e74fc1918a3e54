"""The device check. `is_available()` alone proves nothing: it is True for a build that has no
kernels for the card."""

from __future__ import annotations

from typing import Any

from nbkit.errors import error, not_installed
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Machine

CHECK_SECONDS = 180  # a first import of torch from a network disk is slow


def check_device(machine: Machine, choice: DeviceChoice, host: Host) -> dict[str, Any]:
    """{"torch": version, "devices": [{"device", "name", "passed"}]}, or the reason as an error."""
    if "torch" not in machine.packages:
        raise not_installed("torch")
    outcome = host.call(
        "nbkit.doctor.compute:compute", CHECK_SECONDS, kind=choice.kind, index=choice.index
    )
    result: dict[str, Any] | None = outcome.answer
    if result and result["devices"]:
        for device in result["devices"]:
            device["name"] = device["name"] or machine.system.cpu
        return result
    mask = host.env.get("CUDA_VISIBLE_DEVICES") if choice.kind == "cuda" else None
    raise error(
        "check-failed",
        f"torch cannot compute on {choice}.",
        "Run `nbkit install` (in a notebook, `%accel install`) for a build that fits. If it has "
        "nothing to do, run `pip uninstall torch` first.",
        torch=f"{machine.packages['torch']}, built for {machine.torch_build}",
        error=outcome.last_words,
        **({} if mask is None else {"CUDA_VISIBLE_DEVICES": repr(mask)}),
    )
