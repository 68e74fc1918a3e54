"""Replace names in a loaded library, and put them back. No file is touched.

A module declares its changes in a `Patches` table, which by itself changes nothing:

    PATCHES = Patches("Search among points on the host.")

    @PATCHES.around(dgl, "knn_graph")
    def _knn_graph(original, points, k): ...

The library's `Patcher` applies the tables once that library has been imported.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

Replacement = TypeVar("Replacement", bound=Callable[..., Any])

_ABSENT = object()


class Patch(NamedTuple):
    owner: Any  # a module or a class
    name: str
    replacement: Any
    takes_original: bool
    purpose: str

    @property
    def owner_name(self) -> str:
        if isinstance(self.owner, ModuleType):
            return self.owner.__name__
        return f"{self.owner.__module__}.{self.owner.__qualname__}"


class Patches:
    """A table of changes. `purpose` is the line that users see beside each that has no other."""

    def __init__(self, purpose: str) -> None:
        self.purpose = purpose
        self.rows: list[Patch] = []

    def set(self, owner: Any, name: str, value: Any, purpose: str = "") -> None:
        """Replace or add an attribute."""
        self.rows.append(Patch(owner, name, value, False, purpose or self.purpose))

    def around(
        self, owner: Any, name: str, purpose: str = ""
    ) -> Callable[[Replacement], Replacement]:
        """Decorates a function that takes the original and then the original's arguments."""

        def declare(replacement: Replacement) -> Replacement:
            self.rows.append(Patch(owner, name, replacement, True, purpose or self.purpose))
            return replacement

        return declare


class _Change(NamedTuple):
    patch: Patch
    old: Any
    new: Any


class Patcher:
    """Applies tables, and switches all of them off and on.

    A library imports its own functions by name, so each has a name in several modules. A function
    of `package` is replaced in all of that package's modules, apart from those in `untouched`.
    """

    def __init__(self, package: str | None = None, untouched: Collection[str] = ()) -> None:
        self.on = False
        self._package, self._untouched = package, untouched
        self._tables: list[Patches] = []
        self._changes: list[_Change] = []

    def apply(self, *tables: Patches) -> None:
        """Add those that are new, and switch on. A later patch of a name wraps the earlier."""
        first = len(self._changes) if self.on else 0
        for table in tables:
            if table not in self._tables:
                self._tables.append(table)
                for patch in table.rows:
                    self._changes.append(self._change_for(patch))
        self.on = True
        self._assign((patch, old, new) for patch, old, new in self._changes[first:])

    def switch(self, on: bool) -> None:
        self.on = on
        if on:
            self._assign(self._changes)
        else:
            self._assign((patch, new, old) for patch, old, new in reversed(self._changes))

    def withdraw(self) -> None:
        """Switch off for good, but leave each name that someone else has replaced since."""
        self.on = False
        self._assign(
            (patch, new, old)
            for patch, old, new in reversed(self._changes)
            if _own_value(patch) is new
        )
        self._tables, self._changes = [], []

    def has(self, table: Patches) -> bool:
        return table in self._tables

    def in_force(self) -> list[Patch]:
        return [change.patch for change in self._changes] if self.on else []

    def _change_for(self, patch: Patch) -> _Change:
        earlier = [
            change.new
            for change in self._changes
            if change.patch.owner is patch.owner and change.patch.name == patch.name
        ]
        old = earlier[-1] if earlier else _own_value(patch)
        if not patch.takes_original:
            return _Change(patch, old, patch.replacement)
        original = old if earlier else getattr(patch.owner, patch.name)
        replacement, changes = patch.replacement, self._changes

        @functools.wraps(original)
        def new(*args: Any, **kwargs: Any) -> Any:
            # A program that imported this by name keeps it after it is switched off or withdrawn.
            if self.on and self._changes is changes:
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

        return _Change(patch, old, new)

    def _assign(self, steps: Iterable[tuple[Patch, Any, Any]]) -> None:
        renamed = {}
        for patch, present, wanted in steps:
            if wanted is not _ABSENT:
                setattr(patch.owner, patch.name, wanted)
                if callable(present) and present is not wanted and self._is_in_package(patch.owner):
                    renamed[id(present)] = wanted
            elif patch.name in vars(patch.owner):
                delattr(patch.owner, patch.name)
        for module in list(sys.modules.values()) if renamed else ():
            if self._is_in_package(module) and module.__name__ not in self._untouched:
                names = vars(module)
                for name, value in list(names.items()):
                    while id(value) in renamed:
                        value = names[name] = renamed[id(value)]

    def _is_in_package(self, owner: object) -> bool:
        """It reads no attribute of a module, because a lazy one would load."""
        if self._package is None or not issubclass(type(owner), ModuleType):
            return False
        name: str = object.__getattribute__(owner, "__dict__").get("__name__", "")
        return name.partition(".")[0] == self._package


def _own_value(patch: Patch) -> Any:
    """Not an inherited value, so that switching off restores the inheritance."""
    if patch.name == "__class__":
        return type(patch.owner)
    return vars(patch.owner).get(patch.name, _ABSENT)
