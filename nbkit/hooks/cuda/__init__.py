"""The device mapping: what a program calls "cuda" runs on the device that is there."""

from __future__ import annotations

import sys

from nbkit.hooks.library import Library
from nbkit.hooks.patches import Patch


class CudaMapping(Library):
    name = "cuda mapping"
    module = "torch"
    variable = "NBKIT_DGL"
    autoloads = False

    def attach(self) -> None:
        from nbkit.hooks.cuda import mapping

        mapping.start()

    def detach(self) -> None:
        if sys.modules.get("torch"):
            from nbkit.hooks.cuda import mapping

            mapping.stop()

    def patches(self) -> list[Patch]:
        from nbkit.hooks.cuda import mapping

        return mapping.in_force()


LIBRARY = CudaMapping()


def choose(device: str) -> None:
    """Map to `device`, which is anything that `--device` takes. This imports torch."""
    import torch  # noqa: F401  # first, because its import may attach the mapping

    from nbkit.hooks.cuda import mapping

    mapping.choose(device)
