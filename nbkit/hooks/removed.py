"""Names that a library has removed. Each works again, or fails and names its replacement."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from nbkit.errors import Finding, NbkitError
from nbkit.hooks.patches import Patches

_FORWARD = compile("get(name)", "<module attribute>", "eval")


class Old(NamedTuple):
    """Without `get`, it has no exact equivalent, and `now` only goes into the error."""

    now: str
    get: Callable[[Any], Any] | None = None  # given the module or the instance
    is_cached: bool = False


def renamed(now: str) -> Old:
    return Old(now, lambda owner: getattr(owner, now))


class RemovedAttribute(NbkitError, AttributeError):
    pass


class RemovedImport(NbkitError, ImportError):
    pass


@dataclass(frozen=True)
class Restorer:
    """Both functions take the old name and its replacement."""

    announce: Callable[[str, str], None]
    refusal: Callable[[str, str], Finding]
    answers_probes: bool = True  # False tells `hasattr` and `getattr` that the name is gone

    def add(self, table: Patches, owner: ModuleType | type, names: Mapping[str, Old]) -> None:
        if isinstance(owner, ModuleType):
            table.set(owner, "__getattr__", self._module_getattr(owner, names))
        else:
            for name, old in names.items():
                table.set(owner, name, _OldAttribute(self, owner, name, old))

    def module(self, name: str, old: Old) -> ModuleSpec:
        """Here `old.get` returns the module's contents."""
        return ModuleSpec(name, _OldModule(self, old))

    def restore(self, name: str, old: Old, owner: Any, is_import: bool = False) -> Any:
        if old.get is None:
            raise (RemovedImport if is_import else RemovedAttribute)(self.refusal(name, old.now))
        self.announce(name, old.now)
        return old.get(owner)

    def _module_getattr(self, module: ModuleType, names: Mapping[str, Old]) -> Callable[[str], Any]:
        its_own = vars(module).get("__getattr__")

        def get(name: str) -> Any:
            if name in names:
                instruction = _instruction(sys._getframe(1))
                if self.answers_probes or "CALL" not in instruction:
                    # `from module import name` would replace an AttributeError, and its message.
                    is_import = instruction == "IMPORT_FROM"
                    return self.restore(f"{module.__name__}.{name}", names[name], module, is_import)
            if its_own:  # its warnings are filtered by the module that seems to have called it
                return eval(_FORWARD, sys._getframe(1).f_globals, {"get": its_own, "name": name})
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        return get


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


class _OldAttribute:
    """An instance's own attribute of the same name hides it."""

    def __init__(self, restorer: Restorer, owner: type, name: str, old: Old) -> None:
        self.restorer, self.name, self.old = restorer, name, old
        self.title = f"{owner.__name__}.{name}"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.restorer.restore(self.title, self.old, instance)
        return vars(instance).setdefault(self.name, value) if self.old.is_cached else value


class _OldModule(Loader):
    def __init__(self, restorer: Restorer, old: Old) -> None:
        self.restorer, self.old = restorer, old

    def exec_module(self, module: ModuleType) -> None:
        contents = self.restorer.restore(module.__name__, self.old, module, is_import=True)
        vars(module).update(contents)
