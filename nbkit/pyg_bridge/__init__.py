"""PyTorch Geometric on nbkit.

`fusion/` runs its layers without their edges-by-features tensors, and `standins/` replaces its five
compiled companions. Turning fusion on only installs an import hook.
"""

from __future__ import annotations

from nbkit.hooks import cuda, older_torch, registry
from nbkit.pyg_bridge.library import LIBRARY


def enable_pyg(device: object = None) -> None:
    """Fuse PyG's message passing, here and in workers. A PyG that nbkit does not know is left
    as it is, with a notice.

    What the program calls "cuda" runs on `device`, as for `enable_dgl`.
    """
    if device is not None:
        cuda.choose(str(device))
    older = [library for library in older_torch.LIBRARIES if not library.is_turned_off]
    registry.enable(*older, cuda.LIBRARY, LIBRARY)


def disable_pyg() -> None:
    """Give PyG its own code back. The stand-ins and the mapping of "cuda" stay."""
    registry.disable(LIBRARY)
