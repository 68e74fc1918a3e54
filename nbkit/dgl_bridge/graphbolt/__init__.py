"""`dgl.graphbolt` in the spelling of DGL 2.4, on nbkit's sampler. See docs/graphbolt.md.

DGL imports GraphBolt while it is itself half imported, so `public.py` loads on first use.
"""

from __future__ import annotations

import functools
from importlib import import_module
from types import ModuleType
from typing import Any

from nbkit.dgl_bridge.graphbolt.left_out import placeholder

# DGL's own folders and files, through which some programs reach a name.
_PARTS = ("base", "dataloader", "impl", "internal", "item_sampler", "itemset", "minibatch")


def supply(module: ModuleType) -> None:
    """Make `module`, which is dgl.graphbolt or a part of it, answer with our names."""

    def public() -> Any:
        return import_module(f"{__name__}.public")

    @functools.cache
    def find(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        if name in _PARTS:
            return import_module(f"{module.__name__}.{name}")
        if name == "__all__" or name in public().__all__:
            return getattr(public(), name)
        return placeholder(module.__name__, name)

    vars(module).update(__getattr__=find, __dir__=lambda: public().__all__, __path__=[])
