"""A vendor's plug-in has its own torch operators, so even a reference is checked on its device."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import torch

from nbkit.backends import cases
from nbkit.backends.family import Backend
from nbkit.display.message import command, message, option
from nbkit.errors import error

TORCHS_OWN = ("cpu", "cuda", "meta")
LIGHT_ROWS = 90  # more than an NPU has cores

_passed: set[tuple[type[Backend], torch.device, torch.dtype]] = set()


def check_reference(
    plain: type[Backend], family: type[Backend], device: torch.device, dtype: torch.dtype
) -> None:
    """Raise unless `plain`, which is `family` or a subclass, passes its cases at their first shape.

    A wrong answer is an error, because there is nothing else to fall back on.
    """
    if device.type not in TORCHS_OWN and (family, device, dtype) not in _passed:
        backend = plain(device, dtype if dtype in family.dtypes else torch.float32)
        # The caller's autocast, default device and transforms do not extend to another thread.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_check, backend, family).result()
        _passed.add((family, device, dtype))


def _check(backend: Backend, family: type[Backend]) -> None:
    suite = family.suite()
    short = suite._replace(shapes=suite.shapes[:1], light_rows=LIGHT_ROWS)
    for name, gap in cases.errors(backend, short):
        if not gap <= cases.TOLERANCES[backend.dtype]:
            raise error(
                "self-check-failed",
                f"torch's operators give wrong results on {backend.device}.",
                message(
                    "Install the vendor's newest toolkit and run {}, or choose {}.",
                    command("install"),
                    option("device", "cpu"),
                ),
                case=name,
            )
