"""Run unmodified DGL programs beside a current torch, on the device that is there.

DGL keeps each graph's structure on the host, and nbkit's kernels do the message passing on the
device. Turning the bridge on only installs an import hook: torch and DGL load when they are asked.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from nbkit.dgl_bridge import children, importing
from nbkit.dgl_bridge.patches import PATCHES


def enable_dgl(device: object = None) -> None:
    """Let `import dgl` and `g.to(device)` work, here and in workers. Refuses an unknown DGL.

    What the program calls "cuda" runs on `device`, which is anything that `--device` takes. By
    default that is the machine's NPU or GCU, and where there is none, nothing is mapped.
    """
    importing.expect_known()
    if device is not None:
        importlib.import_module("torch")  # first, because the hook then imports the mapping
        from nbkit.dgl_bridge import cuda_mapping

        cuda_mapping.choose(str(device))
    start(insist=True)


def enable_dgl_by_default() -> None:
    """The same when nobody asked, and also for `!python`. Another DGL is left alone.

    NBKIT_DGL=0 keeps it off. Installed .pth files call this by name.
    """
    if os.environ.get("NBKIT_DGL") != "0":
        os.environ.update(children.variables())
        if not importing.is_hooked():
            start(insist=False)


def disable_dgl() -> None:
    """Give DGL and torch their own code back. Move graphs to the CPU first."""
    importing.unhook()
    children.stop_inheriting()
    PATCHES.switch(on=False)
    if cuda_mapping := sys.modules.get("nbkit.dgl_bridge.cuda_mapping"):
        cuda_mapping.stop()


@contextmanager
def rerouting(on: bool) -> Iterator[None]:
    """Within an enabled bridge: nbkit's code for a while, or DGL's own to compare with."""
    was_on = PATCHES.on
    PATCHES.switch(on)
    try:
        yield
    finally:
        PATCHES.switch(was_on)


def unbridged() -> AbstractContextManager[None]:
    return rerouting(on=False)


@contextmanager
def enabled() -> Iterator[None]:
    """Enable the bridge for code that names its devices, and then leave it as it was found."""
    was_enabled = importing.is_hooked()
    importing.expect_known()
    if not was_enabled:
        start(insist=True, maps_cuda=False)
    try:
        yield
    finally:
        if not was_enabled:
            disable_dgl()


def start(insist: bool, maps_cuda: bool = True) -> None:
    importing.hook(insist, maps_cuda)
    children.inherit()
    if "torch" in sys.modules:
        importing.after_torch()
    if "dgl" in sys.modules and importing.refusal() is None:
        importing.attach()
