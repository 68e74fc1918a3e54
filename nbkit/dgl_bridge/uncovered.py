"""The parts of DGL that the bridge does not cover. Each fails when it is used, by name."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import NoReturn

from nbkit.errors import NbkitError, error

_INSTEAD = {
    "GraphBolt": "Sample with dgl.dataloading.NeighborSampler and dgl.dataloading.DataLoader.",
    "DistDGL": "Train on one machine, or use DistributedDataParallel with a whole graph in each "
    "process.",
}


def refusal(part: str, used: str) -> NbkitError:
    summary = f"nbkit's DGL bridge does not cover {part}, so {used} cannot run."
    return error("dgl-not-covered", summary, _INSTEAD[part])


def stand_in(module: ModuleType) -> None:
    """Make every public name in `module` a class that refuses to be called.

    They can still be imported, subclassed and given to isinstance, as DGL itself does.
    """
    part = "GraphBolt" if module.__name__.startswith("dgl.graphbolt") else module.__name__

    @functools.cache
    def placeholder(name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise refusal(part, f"{module.__name__}.{name}")

        return type(name, (), {"__new__": refuse, "__module__": module.__name__})

    vars(module).update(__getattr__=placeholder, __path__=[])
