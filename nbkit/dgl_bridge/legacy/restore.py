"""Code for DGL 0.5 to 0.9: restore what names.py lists, with one notice."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from nbkit.dgl_bridge.legacy.names import KEYWORDS, MODULES, NAMES, ORDERS, OldOrder
from nbkit.dgl_bridge.legacy.notice import deprecated
from nbkit.errors import Finding
from nbkit.hooks.patches import Patches
from nbkit.hooks.removed import Restorer

PATCHES = Patches("Restore a name or keyword of DGL 0.5 to 0.9, or name its replacement.")


def _refusal(old: str, now: str) -> Finding:
    return Finding("dgl-removed", f"{old} was removed from DGL.", f"Use {now}.")


_RESTORER = Restorer(deprecated, _refusal)


def old_module(name: str) -> ModuleSpec | None:
    return _RESTORER.module(name, MODULES[name]) if name in MODULES else None


def _find(path: str) -> Any:
    """A module comes first: `dgl.batch` and `dgl.heterograph` are functions too."""
    module, _, name = path.rpartition(".")
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError:
        return getattr(_find(module), name)


def _accept_keywords(path: str, keywords: dict[str, Callable[[Any], dict[str, Any]]]) -> None:
    owner, _, name = path.rpartition(".")

    @PATCHES.around(_find(owner), name)
    def call(original: Any, *args: Any, **options: Any) -> Any:
        for keyword in keywords.keys() & options.keys():
            now = keywords[keyword](options.pop(keyword))
            deprecated(f"The keyword {keyword}", ", ".join(now) or "its default")
            options.update(now)
        return original(*args, **options)


def _accept_order(path: str, order: OldOrder) -> None:
    owner, _, name = path.rpartition(".")
    names = order.names.split()
    position = 1 + names.index(order.telling)

    @PATCHES.around(_find(owner), name)
    def call(original: Any, *args: Any, **options: Any) -> Any:
        if len(args) <= position or not isinstance(args[position], order.kind):
            return original(*args, **options)
        deprecated(f"{order.telling} in that position", "a keyword")
        return original(args[0], **dict(zip(names, args[1:])), **options)


for _path, _names in NAMES.items():
    _RESTORER.add(PATCHES, _find(_path), _names)
for _path, _keywords in KEYWORDS.items():
    _accept_keywords(_path, _keywords)
for _path, _order in ORDERS:
    _accept_order(_path, _order)
