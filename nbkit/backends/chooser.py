"""Choose the back end for a device. Every step down from the best is announced."""

from __future__ import annotations

import sys

import torch

from nbkit.backends import loader
from nbkit.backends.ascend import choice
from nbkit.backends.contract import Backend
from nbkit.backends.library import Library
from nbkit.backends.native import Native
from nbkit.backends.reference import Reference
from nbkit.display.console import SILENT, Console
from nbkit.errors import NbkitError, fall_back
from nbkit.ext.cache import Entry
from nbkit.ext.recipe import Variant, cpu_target, recipe_for
from nbkit.host import Host
from nbkit.vendors import ascend

_OWN_CHOOSERS = {ascend.VENDOR.torch_device: choice.choose}
_chosen: dict[tuple[torch.device, str, torch.dtype], Backend] = {}


def backend_for(
    device: torch.device,
    family: str = "training",
    dtype: torch.dtype = torch.float32,
    console: Console = SILENT,
) -> Backend:
    """The best back end for one family of `ext.sources.FAMILIES`, built if need be.

    A run chooses anew. The graph operators ask at every call, so their choice is remembered, and
    since they have no console, a build is announced on stderr.
    """
    choose = _OWN_CHOOSERS.get(device.type, _compiled)
    if family == "training":
        return choose(device, family, dtype, console)
    key = device, family, dtype
    if key not in _chosen:
        _chosen[key] = choose(device, family, dtype, Console(sys.stderr))
    return _chosen[key]


def _compiled(device: torch.device, family: str, dtype: torch.dtype, console: Console) -> Backend:
    if dtype is not torch.float64:
        variant = Variant(family, str(dtype).removeprefix("torch."))
        try:
            return Native(loader.load(device, variant, console, Library), dtype)
        except loader.DeviceUnavailable:
            raise
        except NbkitError as failure:
            fall_back(failure.finding, "The slower reference kernels run instead.")
    return Reference(device, dtype)


def compiled_already() -> Backend | None:
    """The CPU's kernels, if using them starts no build."""
    host = Host()
    try:
        entry = Entry(host.cache_dir() / "kernels", recipe_for(cpu_target(), host).key)
    except NbkitError:
        return None
    return backend_for(torch.device("cpu")) if entry.is_whole() and entry.is_checked() else None
