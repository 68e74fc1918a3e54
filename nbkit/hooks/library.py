"""What a bridge tells the import finder about the library that it changes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType

from nbkit.hooks.patches import Patch, Patcher, Patches


class Library:
    """Subclass it, and name the one instance `LIBRARY`, in the same module.

    That module must load quickly and without torch or NumPy, so `tables` imports what it returns.
    Most libraries need only the three names and `tables`.
    """

    name: str  # as its users know it
    module: str  # the module whose import is followed by `attach`
    variable: str  # the environment variable that, set to 0, keeps it off unless it is asked for
    autoloads = True  # whether importing `module` starts nbkit in a Python that has not loaded it

    def __init__(self, patcher: Patcher | None = None) -> None:
        self.patcher = patcher or Patcher()

    @property
    def is_turned_off(self) -> bool:
        return os.environ.get(self.variable) == "0"

    def tables(self) -> Sequence[Patches]:
        return ()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """Surrounds the run of the module's own code."""
        yield
        self.attach()

    def attach(self) -> None:
        """Runs after the import, and also whenever the loaded library is enabled."""
        self.patcher.apply(*self.tables())

    def detach(self) -> None:
        self.patcher.withdraw()

    def supply(
        self, name: str, path: Sequence[str] | None, find: Callable[[], ModuleSpec | None]
    ) -> ModuleSpec | None:
        """A module that the bridge adds or replaces. `find()` is what Python would have found.

        It is asked about every import. It must change nothing, because programs probe with
        find_spec: leave the work to the loader.
        """
        return None

    def patches(self) -> list[Patch]:
        """Those in force."""
        return self.patcher.in_force()

    def __reduce__(self) -> str:
        return "LIBRARY"  # a spawned worker imports it by this name
