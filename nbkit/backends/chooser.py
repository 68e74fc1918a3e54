"""Choose the back end for a family on a device.

A kernel that exists and cannot be used is a fallback, which is announced. A family that by design
has no kernel for a device or a dtype runs its reference, and only NBKIT_EXPLAIN says so.
"""

from __future__ import annotations

import sys
from typing import overload

import torch

from nbkit.backends import loader, plugins
from nbkit.backends.ascend import choice
from nbkit.backends.ascend.vendor import TorchNpu
from nbkit.backends.enflame import TorchGcu
from nbkit.backends.families.training import Training
from nbkit.backends.family import Backend, Family
from nbkit.backends.library import Library
from nbkit.display.console import SILENT, Console
from nbkit.errors import NbkitError, fall_back
from nbkit.ext.cache import Entry
from nbkit.ext.recipe import Variant, cpu_target, recipe_for
from nbkit.ext.sources import variants_in
from nbkit.host import Host
from nbkit.vendors import ascend, enflame

# Subclasses that replace the parts of a reference that are bad on one type of device.
_ADAPTED: dict[str, type[Backend]] = {
    ascend.VENDOR.torch_device: TorchNpu,
    enflame.VENDOR.torch_device: TorchGcu,
}
_chosen: dict[tuple[torch.device, type[Backend], torch.dtype], Backend] = {}


@overload
def backend_for(device: torch.device, *, console: Console = SILENT) -> Training: ...
@overload
def backend_for(device: torch.device, family: type[Family], dtype: torch.dtype = ...) -> Family: ...
def backend_for(
    device: torch.device,
    family: type[Backend] = Training,
    dtype: torch.dtype = torch.float32,
    console: Console = SILENT,
) -> Backend:
    """The best back end for a family, whose library is built if need be.

    A training run chooses anew. The graph operators ask at every call, so their choice is
    remembered, and since they have no console, a build is announced on stderr.
    """
    if family is Training:
        return _choose(device, family, dtype, console)
    key = device, family, dtype
    if (backend := _chosen.get(key)) is None:
        backend = _chosen[key] = _choose(device, family, dtype, Console(sys.stderr))
    return backend


def _choose(
    device: torch.device, family: type[Backend], dtype: torch.dtype, console: Console
) -> Backend:
    dtype = dtype if family.dtypes else torch.float32
    adapted = _ADAPTED.get(device.type, family)
    plain = adapted if issubclass(adapted, family) else family
    if plain is TorchNpu:
        return choice.choose(device, family, dtype, console)

    variant = Variant(family.family, str(dtype).removeprefix("torch."))
    folder = "cpu" if device.type == "cpu" else "gpu"
    if family.dtypes and dtype not in family.dtypes:
        why = "it has no kernel for this dtype"
    elif adapted is TorchNpu or variant not in variants_in(folder):
        why = "it has no kernel for this device"
    else:
        try:
            library = loader.load(device, variant, console, Library)
            return family(device, dtype, library, "its compiled kernel passed the self-check")
        except loader.DeviceUnavailable:
            raise
        except NbkitError as failure:
            fall_back(failure.finding, "The slower reference kernels run instead.")
            why = f"its kernel is unavailable ({failure.finding.code})"
    plugins.check_reference(plain, family, device, dtype)
    return plain(device, dtype, why=why)


def compiled_already() -> Training | None:
    """The CPU's kernels, if using them starts no build."""
    host = Host()
    try:
        entry = Entry(host.cache_dir() / "kernels", recipe_for(cpu_target(), host).key)
    except NbkitError:
        return None
    return backend_for(torch.device("cpu")) if entry.is_whole() and entry.is_checked() else None
