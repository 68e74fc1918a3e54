"""Every library that nbkit changes at import. To add one, put its `Library` in this list."""

from __future__ import annotations

from nbkit.dgl_bridge import library as dgl
from nbkit.hooks import cuda, older_torch, registry
from nbkit.hooks.library import Library
from nbkit.pyg_bridge import library as pyg

LIBRARIES: tuple[Library, ...] = (*older_torch.LIBRARIES, cuda.LIBRARY, dgl.LIBRARY, pyg.LIBRARY)


def enable_by_default() -> None:
    """For `%load_ext nbkit`, `nbkit run` and autoload. Installed .pth files call this by name."""
    registry.enable_by_default(*LIBRARIES)
