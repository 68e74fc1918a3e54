"""Code for DGL 0.5 to 0.9: restore what names.py lists, with one notice."""

from __future__ import annotations

import dis
import functools
import importlib
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import dgl

from nbkit.dgl_bridge.legacy.names import KEYWORDS, MODULES, NAMES, ORDERS, Old, OldOrder
from nbkit.dgl_bridge.legacy.notice import deprecated
from nbkit.errors import Finding, NbkitError
from nbkit.hooks.patches import Patches

PATCHES = Patches("Restore a name or keyword of DGL 0.5 to 0.9, or name its replacement.")


class RemovedAttribute(NbkitError, AttributeError):
    pass


class RemovedImport(NbkitError, ImportError):
    pass


def _removed(name: str, old: Old) -> Finding:
    return Finding("dgl-removed", f"{name} was removed from DGL.", f"Use {old.now}.")


def _restore(name: str, old: Old, owner: Any, failure: type[NbkitError] = RemovedAttribute) -> Any:
    if old.get is None:
        raise failure(_removed(name, old))
    deprecated(name, old.now)
    return old.get(owner)


class _OldAttribute:
    """An instance's own attribute of the same name hides it."""

    def __init__(self, owner: type, name: str, old: Old) -> None:
        self.title, self.name, self.old = f"{owner.__name__}.{name}", name, old

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = _restore(self.title, self.old, instance)
        return vars(instance).setdefault(self.name, value) if self.old.is_cached else value


def _module_getattr(module: ModuleType, names: dict[str, Old]) -> Callable[[str], Any]:
    def get(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        # `from dgl import name` would replace an AttributeError, and its message.
        caller = sys._getframe(1)
        imports = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        failure = RemovedImport if imports else RemovedAttribute
        return _restore(f"{module.__name__}.{name}", names[name], module, failure)

    return get


class _OldModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name not in MODULES:
            raise RemovedImport(_removed(name, NAMES["dgl"][name.partition(".")[2]]))
        deprecated(name, MODULES[name])
        now = vars(importlib.import_module(MODULES[name]))
        public = {n: value for n, value in now.items() if n == "__getattr__" or n[0] != "_"}
        vars(module).update(public)


def old_module(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _OldModule()) if name in (*MODULES, "dgl.contrib") else None


def _find(path: str) -> Any:
    return functools.reduce(getattr, path.split(".")[1:], dgl)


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
    _owner = _find(_path)
    if isinstance(_owner, ModuleType):
        PATCHES.set(_owner, "__getattr__", _module_getattr(_owner, _names))
    else:
        for _name, _old in _names.items():
            PATCHES.set(_owner, _name, _OldAttribute(_owner, _name, _old))
for _path, _keywords in KEYWORDS.items():
    _accept_keywords(_path, _keywords)
for _path, _order in ORDERS:
    _accept_order(_path, _order)
