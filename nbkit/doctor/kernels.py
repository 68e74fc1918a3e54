"""Build nbkit's own kernel for a device that works, and compute with it there."""

from __future__ import annotations

from typing import Any

from nbkit.display.console import Console
from nbkit.doctor.check import CHECK_SECONDS
from nbkit.errors import NbkitError, error, fall_back
from nbkit.ext.builder import SELF_CHECK, build
from nbkit.ext.recipe import recipe_for
from nbkit.ext.toolchains import TOOLCHAINS
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.survey import Selection


def check_kernels(
    selection: Selection, devices: list[dict[str, Any]], host: Host, console: Console
) -> bool:
    """Add to what `devices` have passed. False if there is no kernel to try on such a device."""
    # A plug-in's device has a kernel for each operator, and none for this addition.
    if not devices or selection.kind not in TOOLCHAINS or selection.vendor.plugin:
        return False
    try:
        for device in devices:
            _add_vectors(Target(selection.kind, device["arch"]), device["device"], host, console)
            device["passed"].append("addition on nbkit's kernel")
    except NbkitError as failure:
        fall_back(failure.finding, "Training would run on the slower reference kernels.")
    return True


def _add_vectors(target: Target, place: str, host: Host, console: Console) -> None:
    library = build(recipe_for(target, host), host, console)
    where = {"library": str(library.path), "kind": target.kind, "place": place}
    outcome = host.call(f"{SELF_CHECK}:add_vectors", CHECK_SECONDS, None, "", **where)
    if not outcome.answer:
        raise error(
            "self-check-failed",
            f"nbkit's kernel cannot add two vectors on {place}.",
            f"Delete {library.path.parent} and check again.",
            error=outcome.last_error_line,
        )
