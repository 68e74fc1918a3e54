"""Replace names in the loaded DGL or torch, and put them back. No file is touched."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

Replacement = TypeVar("Replacement", bound=Callable[..., Any])

_ABSENT = object()
# Where DGL's own kernels ran forwards, their gradients must not come back to the bridge.
_UNTOUCHED = "dgl.backend.pytorch.sparse"


class _Patch(NamedTuple):
    owner: Any
    name: str
    old: Any
    new: Any
    everywhere: bool = False  # in all of DGL's modules that have imported `old`


class Patches:
    """Changes are collected first, and take effect at `switch`."""

    def __init__(self) -> None:
        self.on = False
        self._all: list[_Patch] = []

    def set(self, owner: Any, name: str, new: Any) -> None:
        old = self._latest(owner, name, vars(owner).get(name, _ABSENT))
        self._all.append(_Patch(owner, name, old, new, callable(old) and _is_dgls(owner)))

    def set_class(self, module: ModuleType, new: type) -> None:
        self._all.append(_Patch(module, "__class__", type(module), new))

    def around(self, owner: Any, name: str) -> Callable[[Replacement], Replacement]:
        """Decorates a function that takes the original and then the original's arguments."""
        old = self._latest(owner, name, getattr(owner, name))

        def register(replacement: Replacement) -> Replacement:
            @functools.wraps(old)
            def new(*args: Any, **kwargs: Any) -> Any:
                # A program that imported this by name keeps it after the bridge goes off.
                return replacement(old, *args, **kwargs) if self.on else old(*args, **kwargs)

            self.set(owner, name, new)
            return replacement

        return register

    def _latest(self, owner: Any, name: str, own: Any) -> Any:
        """A second patch of one name goes around the first."""
        earlier = (p.new for p in reversed(self._all) if p.owner is owner and p.name == name)
        return next(earlier, own)

    def forget(self) -> None:
        self._all.clear()

    def withdraw(self) -> None:
        """Switch off for good, but leave each name that someone else has replaced since."""
        self._all = [p for p in self._all if vars(p.owner).get(p.name, p.new) is p.new]
        self.switch(on=False)
        self.forget()

    def switch(self, on: bool) -> None:
        self.on = on
        renamed = {}
        for owner, name, old, new, everywhere in self._all if on else reversed(self._all):
            wanted, other = (new, old) if on else (old, new)
            if everywhere:
                renamed[id(other)] = wanted
            if wanted is not _ABSENT:
                setattr(owner, name, wanted)
            elif name in vars(owner):
                delattr(owner, name)
        # DGL imports its functions by name, so each has a name in several modules.
        for title, module in list(sys.modules.items()) if renamed else ():
            if title.partition(".")[0] == "dgl" and title != _UNTOUCHED and module is not None:
                names = vars(module)
                names.update({n: renamed[id(v)] for n, v in [*names.items()] if id(v) in renamed})


def _is_dgls(owner: object) -> bool:
    return isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] == "dgl"


PATCHES = Patches()
