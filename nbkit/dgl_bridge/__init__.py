"""Run unmodified DGL programs beside a current torch, on the device that is there.

DGL keeps each graph's structure on the host, and nbkit's kernels do the message passing on the
device. Turning the bridge on only installs an import hook: torch and DGL load when they are asked.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from nbkit.dgl_bridge.library import LIBRARY
from nbkit.dgl_bridge.patcher import PATCHER
from nbkit.dgl_bridge.version import WRITTEN_FOR, expect_known, parse_release
from nbkit.hooks import cuda, older_torch, registry

_LIBRARIES = *older_torch.LIBRARIES, cuda.LIBRARY, LIBRARY


def enable_dgl(device: object = None, version: str | None = None) -> None:
    """Let `import dgl` and `g.to(device)` work, here and in workers. Refuses an unknown DGL.

    What the program calls "cuda" runs on `device`, which is anything that `--device` takes. By
    default that is the machine's NPU or GCU, and where there is none, nothing is mapped.

    `version` is the DGL that the program was written for, such as "0.6". It decides what an
    argument means where DGL has changed that.
    """
    expect_known()
    if version is not None:
        parse_release(str(version))
        os.environ[WRITTEN_FOR] = str(version)
    if device is not None:
        cuda.choose(str(device))
    older = [library for library in older_torch.LIBRARIES if not library.is_turned_off]
    registry.enable(*older, cuda.LIBRARY, LIBRARY)


def enable_dgl_by_default() -> None:
    """Autoload files of format 1 call this by name."""
    registry.enable_by_default(*_LIBRARIES)


def disable_dgl() -> None:
    """Give DGL and torch their own code back. Move graphs to the CPU first."""
    registry.disable(*_LIBRARIES)


@contextmanager
def rerouting(on: bool) -> Iterator[None]:
    """Within an enabled bridge: nbkit's code for a while, or DGL's own to compare with."""
    was_on = PATCHER.on
    PATCHER.switch(on)
    try:
        yield
    finally:
        PATCHER.switch(was_on)


def unbridged() -> AbstractContextManager[None]:
    return rerouting(on=False)


def enabled() -> AbstractContextManager[None]:
    """Enable the bridge for code that names its devices, and then leave it as it was found."""
    expect_known()
    return registry.enabled(LIBRARY)
