"""Stand-ins for PyG's compiled companions: one package here for each, under the same name.

They hold each companion's names, argument orders and edge cases; the work is in `nbkit.ops` and
`nbkit.sparse`. A wheel from `nbkit.install.standins` calls `load` when Python imports it.

A stand-in's files are importable under the companion's name. Where the companion has a submodule
and the stand-in no file of that name, its `SUBMODULES` says which module answers for it.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from types import ModuleType

from nbkit.errors import needing_the_stack
from nbkit.hooks import older_torch, registry
from nbkit.hooks.notices import notify


def load(package: str, *, format: int) -> None:
    """Make `package` and its submodules name the stand-in's. `format` is that of the wheel."""
    if format != 1:
        raise ImportError(f"This {package} was installed by a newer nbkit. Upgrade nbkit.")
    # PyG imports its companions before it calls torch.jit.script, which torch 2.16 lacks.
    registry.enable_unless_declined(older_torch.TORCH)
    with needing_the_stack():
        modules = modules_of(package)
    sys.modules.update(modules)
    notify(package, f"{package} is nbkit's stand-in, not the compiled package.")


def modules_of(package: str) -> dict[str, ModuleType]:
    """The stand-in's modules, by the names that the companion gives them."""
    root = importlib.import_module(f"{__name__}.{package}")
    modules = {package: root}
    for file in pkgutil.walk_packages(root.__path__, f"{root.__name__}."):
        modules[file.name.removeprefix(f"{__name__}.")] = importlib.import_module(file.name)
    for path, module in sorted(getattr(root, "SUBMODULES", {}).items()):
        modules[f"{package}.{path}"] = module
        parent, _, name = f"{package}.{path}".rpartition(".")
        vars(modules[parent]).setdefault(name, module)  # a function of that name comes first
    return modules
