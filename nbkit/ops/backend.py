"""Choose the kernels for a device. Every step down from the best is announced."""

from __future__ import annotations

import sys

import torch

from nbkit.display.console import SILENT, Console
from nbkit.errors import Finding, NbkitError, fall_back
from nbkit.ext.builder import build
from nbkit.ext.recipe import TRAINING, Variant, recipe_for
from nbkit.host import Host
from nbkit.ops.devices import choose_device, target_of
from nbkit.ops.kernels import Kernels
from nbkit.ops.library import Library
from nbkit.ops.native import Native
from nbkit.ops.native_operators import NativeOperators
from nbkit.ops.operators import Operators
from nbkit.ops.reference import Reference
from nbkit.ops.reference_operators import ReferenceOperators

__all__ = ["choose_device", "kernels_for", "operators_for", "target_of"]

_built: dict[tuple[torch.device, str], Library | Finding] = {}  # a failed build is not run twice
_operators: dict[tuple[torch.device, torch.dtype, str], Operators] = {}


def kernels_for(device: torch.device, console: Console = SILENT) -> Kernels:
    """The training kernels, built if need be; failing that, Reference and one warning."""
    library = _library(device, TRAINING, console)
    return Native(library) if library else Reference(device)


def operators_for(device: torch.device, dtype: torch.dtype, family: str) -> Operators:
    """The same for one family of the graph operators: sum, extreme or edgewise."""
    key = device, dtype, family
    if key not in _operators:
        library = None
        if dtype is not torch.float64:
            variant = Variant(family, str(dtype).removeprefix("torch."))
            library = _library(device, variant, Console(sys.stderr))
        _operators[key] = (
            NativeOperators(library, dtype) if library else ReferenceOperators(device, dtype)
        )
    return _operators[key]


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
            _built[key] = Library(build(recipe, host, console).path, recipe.target.kind, device)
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
