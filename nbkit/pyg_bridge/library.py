"""Attach the fusion to PyG once it is imported, if it is a release that the fusion knows."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from nbkit.hooks import cuda, registry
from nbkit.hooks.library import Library
from nbkit.hooks.notices import notify
from nbkit.hooks.patches import Patcher, Patches

KNOWN = ("2.6", "2.7", "2.8")  # the fusion relies on private parts of MessagePassing


class Pyg(Library):
    name = "PyG"
    module = "torch_geometric"
    variable = "NBKIT_PYG"

    def tables(self) -> Sequence[Patches]:
        from nbkit.pyg_bridge.fusion.patches import PATCHES

        return [PATCHES]

    def attach(self) -> None:
        if registry.is_enabled(cuda.LIBRARY):
            from nbkit.hooks.cuda import mapping

            mapping.start_for_graph_library()
        if refused := refusal():
            return notify("pyg-version", f"{refused}, so it is left as it is.")
        super().attach()
        notify(
            "pyg", "PyG's layers are fused on large graphs. `nbkit.disable_pyg()` turns that off."
        )


def refusal() -> str | None:
    """Why the PyG that has been imported cannot be fused, if it cannot."""
    version = getattr(sys.modules[Pyg.module], "__version__", "of an unknown version")
    if ".".join(version.split(".")[:2]) in KNOWN:
        return None
    return f"This is PyG {version}, and nbkit fuses only {KNOWN[0]} to {KNOWN[-1]}"


LIBRARY = Pyg(Patcher("torch_geometric"))
