"""Build a library if need be, and load it once for each device."""

from __future__ import annotations

from typing import TypeVar, cast

import torch

from nbkit.backends.devices import target_of
from nbkit.backends.library import Library
from nbkit.backends.selfcheck import check_library
from nbkit.display.console import Console
from nbkit.display.message import command, message
from nbkit.errors import Finding, NbkitError
from nbkit.ext.builder import SelfCheck, build
from nbkit.ext.recipe import Variant, recipe_for
from nbkit.host import Host

Loaded = TypeVar("Loaded", bound=Library)

_loaded: dict[tuple[torch.device, str], Library | Finding] = {}  # a failed build is not run twice


class DeviceUnavailable(NbkitError):
    """No reason to fall back, since any other kernels would need the same device."""


def load(device: torch.device, variant: Variant, console: Console, kind: type[Loaded]) -> Loaded:
    host = Host()
    recipe = recipe_for(target_of(device), host, variant)
    key = device, recipe.key
    if key not in _loaded:
        try:
            check = SelfCheck(check_library, device.index, or_here=True)
            built = build(recipe, host, console, check)
            if not built.checked:
                raise _unavailable(device, str(built.postponed))
            _loaded[key] = kind(built.path, recipe.target.kind, device)
        except DeviceUnavailable:
            raise  # and not remembered: the device may have room at the next call
        except NbkitError as failure:
            _loaded[key] = failure.finding
        except OSError as failure:
            _loaded[key] = Finding(
                "load-failed",
                "The compiled kernels cannot be loaded.",
                "Delete that folder, or set NBKIT_CACHE to a disk that may hold programs.",
                {"error": str(failure)},
            )
    found = _loaded[key]
    if isinstance(found, Finding):
        raise NbkitError(found)
    return cast(Loaded, found)


def _unavailable(device: torch.device, reason: str) -> DeviceUnavailable:
    summary = f"The kernels are built, but torch cannot use {device} to check them."
    remedy = message(
        "If it is full or busy, free it and try again. Otherwise run {}.", command("doctor")
    )
    return DeviceUnavailable(Finding("device-unavailable", summary, remedy, {"error": reason}))
