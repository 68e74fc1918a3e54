"""Code that was written for an older torch or NumPy, on today's. names.py has the table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec

from nbkit.hooks.library import Library
from nbkit.hooks.older_torch import loading, restore
from nbkit.hooks.patches import Patches


class _OlderCode(Library):
    variable = "NBKIT_OLDER_TORCH"
    autoloads = False

    def __init__(self, module: str, *tables: Callable[[], Patches]) -> None:
        super().__init__()
        self.name = f"code for an older {module}"
        self.module, self._tables = module, tables

    def tables(self) -> Sequence[Patches]:
        return () if self.patcher.on else [table() for table in self._tables]

    def supply(
        self, name: str, path: Sequence[str] | None, find: Callable[[], ModuleSpec | None]
    ) -> ModuleSpec | None:
        is_ours = name.startswith(f"{self.module}.") and self.module in sys.modules
        old = restore.old_module(name) if is_ours else None
        return old and (find() or old)

    def __reduce__(self) -> str:
        return self.module.upper()


NUMPY = _OlderCode("numpy", restore.numpy_names)
TORCH = _OlderCode("torch", restore.torch_names, restore.arguments, loading.for_torch)

LIBRARIES = NUMPY, TORCH
