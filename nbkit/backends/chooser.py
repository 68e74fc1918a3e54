"""Choose the kernels for a device. Every step down from the best is announced."""

from __future__ import annotations

import os
import sys
from functools import partial

import torch

from nbkit.backends.ascend.autotuner import INSTEAD, Autotuner
from nbkit.backends.ascend.checks import check_vendor
from nbkit.backends.ascend.launcher import Launcher
from nbkit.backends.ascend.native import AscendKernels, AscendOperators
from nbkit.backends.ascend.vendor_kernels import VendorKernels
from nbkit.backends.ascend.vendor_operators import VendorOperators
from nbkit.backends.contract import Backend
from nbkit.backends.devices import target_of
from nbkit.backends.library import Library
from nbkit.backends.native import Native
from nbkit.backends.native_operators import NativeOperators
from nbkit.backends.operators import Operators
from nbkit.backends.reference import Reference
from nbkit.backends.reference_operators import ReferenceOperators
from nbkit.display.console import SILENT, Console
from nbkit.errors import Finding, NbkitError, error, fall_back
from nbkit.ext.builder import build
from nbkit.ext.recipe import TRAINING, Variant, recipe_for
from nbkit.host import Host

_built: dict[tuple[torch.device, str], Library | Finding] = {}  # a failed build is not run twice
_operators: dict[tuple[torch.device, torch.dtype, str], Operators] = {}
_autotuners: dict[tuple[torch.device, str, str], Autotuner | None] = {}


def backend_for(device: torch.device, console: Console = SILENT) -> Backend:
    """The training kernels, built if need be; failing that, Reference and one warning."""
    if device.type == "npu":
        check_vendor(device, "sum")
        autotuner = _autotuner(device, console, "sum")
        return AscendKernels(autotuner, console) if autotuner else VendorKernels(device)
    library = _library(device, TRAINING, console)
    return Native(library) if library else Reference(device)


def operators_for(device: torch.device, dtype: torch.dtype, family: str) -> Operators:
    """The same for one family of the graph operators: sum, extreme or edgewise."""
    key = device, dtype, family
    if key not in _operators:
        choose = _npu_operators if device.type == "npu" else _compiled_operators
        _operators[key] = choose(device, dtype, family)
    return _operators[key]


def _compiled_operators(device: torch.device, dtype: torch.dtype, family: str) -> Operators:
    library = None
    if dtype is not torch.float64:
        variant = Variant(family, str(dtype).removeprefix("torch."))
        library = _library(device, variant, Console(sys.stderr))
    return NativeOperators(library, dtype) if library else ReferenceOperators(device, dtype)


def _npu_operators(device: torch.device, dtype: torch.dtype, family: str) -> Operators:
    if dtype is torch.float64:
        cause = Finding("no-kernels", "An NPU's AI Cores have no float64.", "Use float32.")
        fall_back(cause, "The reference kernels run, partly on the CPU.")
        return ReferenceOperators(device, dtype)
    check_vendor(device, "softmax" if family == "edgewise" else family)
    if dtype is not torch.float32:
        return VendorOperators(device, dtype)
    console = Console(sys.stderr)
    return AscendOperators(device, partial(_autotuner, device, console), console)


def _autotuner(device: torch.device, console: Console, kernel: str) -> Autotuner | None:
    """One Ascend C kernel, built and checked, unless the user or a failure rules it out."""
    path = os.environ.get("NBKIT_ASCEND") or "auto"
    if path not in ("auto", "vendor", "native"):
        raise error("bad-option", f"NBKIT_ASCEND is {path!r}.", "Set it to auto, vendor or native.")
    key = device, kernel, path
    if path != "vendor" and key not in _autotuners:
        try:
            launcher = _load(device, Variant(kernel), console)
            assert isinstance(launcher, Launcher)
            _autotuners[key] = Autotuner(launcher, timed=path == "auto")
        except NbkitError as failure:
            fall_back(failure.finding, INSTEAD)
            _autotuners[key] = None
    return _autotuners.get(key)


def _library(device: torch.device, variant: Variant, console: Console) -> Library | None:
    try:
        return _load(device, variant, console)
    except NbkitError as failure:
        fall_back(failure.finding, "The slower reference kernels run instead.")
        return None


def _load(device: torch.device, variant: Variant, console: Console) -> Library:
    host = Host()
    recipe = recipe_for(target_of(device), host, variant)
    key = device, recipe.key
    if key not in _built:
        try:
            opened = Launcher if device.type == "npu" else Library
            _built[key] = opened(build(recipe, host, console).path, recipe.target.kind, device)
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
