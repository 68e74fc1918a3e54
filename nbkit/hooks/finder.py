"""The one import finder. It asks each enabled library about each import."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from nbkit.hooks.library import Library


class Finder:
    def __init__(self) -> None:
        self.libraries: tuple[Library, ...] = ()
        self._searches: set[tuple[int, str]] = set()

    def serve(self, libraries: Sequence[Library]) -> None:
        """An import may be walking sys.meta_path, so the list is replaced and not edited."""
        self.libraries = tuple(libraries)
        others = [finder for finder in sys.meta_path if finder is not self]
        sys.meta_path = [self, *others] if libraries else others

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (threading.get_ident(), name) in self._searches:
            return None
        find = partial(self._find_elsewhere, name, path, target)
        supplied = (library.supply(name, path, find) for library in self.libraries)
        spec = next(filter(None, supplied), None)
        if any(library.module == name for library in self.libraries):
            spec = spec or find()
            if spec and isinstance(spec.loader, SourceFileLoader):
                self._surround(spec.loader, name)
        return spec

    def _find_elsewhere(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        """Another hook, such as autoload's, may start the search again. It then passes us by."""
        search = threading.get_ident(), name
        self._searches.add(search)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            return next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searches.discard(search)

    def _surround(self, loader: SourceFileLoader, name: str) -> None:
        run = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            with ExitStack() as stack:
                for library in reversed(self.libraries):  # so the first enabled attaches first
                    if library.module == name:
                        stack.enter_context(library.importing(module))
                run(module)

        vars(loader)["exec_module"] = exec_module
