"""Run unmodified DGL programs on any device, beside any current torch.

DGL keeps each graph's structure on the host, and nbkit's kernels do the arithmetic on the device.
Turning the bridge on only installs an import hook: torch and DGL load at `import dgl`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from nbkit.dgl_bridge import children, importing
from nbkit.dgl_bridge.patches import PATCHES


def enable_dgl() -> None:
    """Let `import dgl` and `g.to(device)` work, here and in workers. Refuses an unknown DGL."""
    importing.expect_known()
    start(insist=True)


def enable_dgl_by_default() -> None:
    """The same when nobody asked: another DGL is left alone, and NBKIT_DGL=0 keeps it off."""
    if os.environ.get("NBKIT_DGL") != "0" and not importing.is_hooked():
        start(insist=False)


def disable_dgl() -> None:
    """Give DGL its own code back. Move graphs to the CPU first: it knows no other device."""
    importing.unhook()
    children.stop_inheriting()
    PATCHES.switch(on=False)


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
    """Enable the bridge, and afterwards leave it as it was found."""
    was_enabled = importing.is_hooked()
    enable_dgl()
    try:
        yield
    finally:
        if not was_enabled:
            disable_dgl()


def start(insist: bool) -> None:
    importing.hook(insist)
    children.inherit()
    if "dgl" in sys.modules and importing.refusal() is None:
        importing.attach()
