"""What GraphBolt has and nbkit leaves out. Each name fails when it is called, and says why."""

from __future__ import annotations

import re
from typing import NoReturn

from nbkit.dgl_bridge.uncovered import refusal

_PARTS = {
    "distributed|cooperative|all_to_all|shared_memory": "distributed sampling",
    "temporal": "temporal sampling",
    "layer_?neighbor": "layer sampling",
}


def refuse(name: str) -> NoReturn:
    parts = (part for words, part in _PARTS.items() if re.search(words, name, re.IGNORECASE))
    raise refusal(f"GraphBolt's {next(parts, 'internals')}", name)


def placeholder(module: str, name: str) -> type:
    """A class, so that it can still be imported, subclassed and given to isinstance."""

    def new(*args: object, **kwargs: object) -> NoReturn:
        refuse(f"{module}.{name}")

    return type(name, (), {"__new__": new, "__module__": module})
