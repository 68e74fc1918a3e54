"""DGL's wheels have no compiled binding for Python 3.13 and later, and ctypes is slow to call.

DGL asks its library for a graph's sizes again and again, most of all in `dgl.batch`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dgl._ffi.function import Function
from dgl.heterograph_index import HeteroGraphIndex

from nbkit.hooks.patches import Patches

PATCHES = Patches("Ask libdgl once for a graph's sizes, where each call goes through ctypes.")


def _once(ask: Callable[..., Any]) -> Callable[..., Any]:
    def answer(index: Any, *args: Any) -> Any:
        key = (ask, *map(int, args))
        if key not in index._cache:
            index._cache[key] = ask(index, *args)
        return index._cache[key]

    return answer


if "_ctypes" in Function.__base__.__module__:
    for _name in ("num_nodes", "num_edges"):
        PATCHES.set(HeteroGraphIndex, _name, _once(getattr(HeteroGraphIndex, _name)))
    for _name in ("ctx", "dtype"):
        PATCHES.set(HeteroGraphIndex, _name, property(_once(getattr(HeteroGraphIndex, _name).fget)))
