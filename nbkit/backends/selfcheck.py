"""Try a library in a subprocess, where a crash does no harm. Each family has its own cases.

Commands hand these functions to that subprocess, so torch is imported only inside them.
"""

from __future__ import annotations

import importlib
import re

from nbkit.display.console import Console
from nbkit.errors import NbkitError, error
from nbkit.ext.builder import BUILD_SECONDS, SelfCheck, build, retry_failed_builds
from nbkit.ext.recipe import Variant, recipe_for
from nbkit.host import Host
from nbkit.machine import Target
from nbkit.survey import parse_device
from nbkit.vendors import VENDORS, ascend

_UNAVAILABLE = re.compile(r".*(out ?of ?memory|busy or unavailable).*", re.IGNORECASE)


def check_library(path: str, target: Target, variant: Variant, index: int | None) -> str | None:
    """Raise unless the library agrees with its reference on the device numbered `index`.

    A device that is absent, busy or full says nothing about the library: the reason is returned.
    """
    import torch

    from nbkit.backends import cases
    from nbkit.backends.ascend import checks
    from nbkit.backends.devices import target_of
    from nbkit.backends.families import FAMILIES
    from nbkit.backends.library import Library

    vendor, device = VENDORS[target.kind], torch.device("cpu")
    if target.kind == "cpu":
        torch.set_num_threads(2)  # enough to use OpenMP; more only spin on a busy machine
    else:
        if vendor.plugin:
            importlib.import_module(vendor.plugin)
        try:
            indices = range(getattr(torch, vendor.torch_device).device_count())
            asked = (torch.device(vendor.torch_device, n) for n in indices if index in (None, n))
            matching = [device for device in asked if target_of(device).arch == target.arch]
            if not matching:
                return f"torch {torch.__version__} sees no {target.arch} device"
            device = matching[0]
            (torch.ones(1).to(device) + 1).cpu()
        except RuntimeError as trouble:
            return _first_line(trouble)
    try:
        if vendor is ascend.VENDOR:
            checks.check_library(path, device, variant.family)
        else:
            library = Library(path, target.kind, device)
            cases.compare(FAMILIES[variant.family].on(library, getattr(torch, variant.dtype)))
    except (RuntimeError, NbkitError) as trouble:
        if device.type != "cpu" and (found := _UNAVAILABLE.search(str(trouble))):
            return found[0].strip()
        raise
    return None


def _first_line(trouble: Exception) -> str:
    return str(trouble).strip().partition("\n")[0] or type(trouble).__name__


def check_on_device(target: Target, place: str, host: Host, console: Console) -> None:
    """Build the training kernels if need be, and run one on the torch device named `place`."""
    retry_failed_builds(host)
    check = SelfCheck(check_library, parse_device(place).index)
    library = build(recipe_for(target, host), host, console, check).path
    outcome = host.call(
        add_vectors, BUILD_SECONDS, path=str(library), kind=target.kind, place=place
    )
    if not outcome.answer:
        raise error(
            "self-check-failed",
            f"nbkit's kernel cannot add two vectors on {place}.",
            f"If the device is neither busy nor full, delete {library.parent} and check again.",
            error=outcome.last_error_line,
        )


def add_vectors(path: str, kind: str, place: str) -> bool:
    """x + z, as a product with the identity, on one device of several that share a library."""
    import scipy.sparse as sp
    import torch

    from nbkit.backends.families.training import Training
    from nbkit.backends.library import Library
    from nbkit.csr import Csr

    device = torch.device(place)
    x, z = torch.arange(2 * 4096.0).view(2, 1024, 4)
    out = torch.empty_like(x, device=device)
    identity = Csr(sp.identity(len(x)), device)
    Training.on(Library(path, kind, device)).spmm(identity, x.to(device), out, z.to(device))
    return torch.equal(out.cpu(), x + z)
