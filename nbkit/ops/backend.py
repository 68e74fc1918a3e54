"""Choose the device and the kernels for it. Every step down from the best is announced."""

from __future__ import annotations

import torch

from nbkit.display.console import SILENT, Console
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.builder import build
from nbkit.ext.recipe import cpu_target, recipe_for
from nbkit.host import Host
from nbkit.machine import DeviceChoice, Target
from nbkit.ops.kernels import Kernels
from nbkit.ops.native import Native
from nbkit.ops.reference import Reference
from nbkit.vendors import nvidia

_built: dict[tuple[torch.device, str], Native | Finding] = {}  # a failed build is not run twice


def choose_device(text: str) -> torch.device:
    choice = DeviceChoice.parse(text)
    if choice.kind == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        index = torch.cuda.current_device() if choice.index is None else choice.index
        if index >= torch.cuda.device_count():
            raise error(
                "no-device",
                f"There is no cuda:{index}; torch sees {torch.cuda.device_count()} card(s).",
                "Cards count from 0. CUDA_VISIBLE_DEVICES may hide some.",
            )
        return torch.device("cuda", index)
    if choice.kind == "cuda":
        raise NbkitError(_why_no_card() or nvidia.NO_CARD)
    if Host().env.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (cause := _why_no_card()):
        fall_back(cause, "The work runs on the CPU.")
    return torch.device("cpu")


def _why_no_card() -> Finding | None:
    """Why torch cannot use the card that is here; None if there is none."""
    try:
        cards = nvidia.devices(Host())
    except NbkitError as failure:
        return failure.finding
    if not cards:
        return None
    return Finding(
        "torch-cannot-use-device",
        f"torch {torch.__version__} cannot use the {cards[0].name}.",
        "Run `nbkit install` (in a notebook, `%accel install`), or choose `--device cpu`.",
    )


def target_of(device: torch.device) -> Target:
    if device.type == "cpu":
        return cpu_target()
    if torch.version.hip:
        raise error(
            "unsupported-device",
            "This release has no kernels for ROCm cards.",
            "Results are the same, only slower.",
        )
    return Target("cuda", "sm_{}{}".format(*torch.cuda.get_device_capability(device)))


def kernels_for(device: torch.device, console: Console = SILENT) -> Kernels:
    """The compiled kernels, built if need be; failing that, Reference and one warning."""
    try:
        return _native(device, console)
    except NbkitError as failure:
        fall_back(failure.finding, "The slower reference kernels run instead.")
        return Reference(device)


def _native(device: torch.device, console: Console) -> Native:
    host = Host()
    recipe = recipe_for(target_of(device), host)
    key = device, recipe.key
    if key not in _built:
        try:
            _built[key] = Native(build(recipe, host, console).path, recipe.target.kind, device)
        except NbkitError as failure:
            _built[key] = failure.finding
        except OSError as failure:
            _built[key] = Finding(
                "load-failed",
                "The compiled kernels cannot be loaded.",
                "Delete that folder, or set NBKIT_CACHE to a disk that may hold programs.",
                {"error": str(failure)},
            )
    found = _built[key]
    if isinstance(found, Finding):
        raise NbkitError(found)
    return found
