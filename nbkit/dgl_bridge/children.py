"""Carry the bridge into new Python processes. A forked one has it already."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from multiprocessing import spawn
from pathlib import Path
from typing import Any

DEVICE = "NBKIT_DGL_DEVICE"  # what stands for "cuda": a --device, or "off"
STARTUP = Path(__file__).parent / "startup"

_START = """
import sys
sys.path.append({home!r})
from nbkit.dgl_bridge import start
start(insist=False)
"""

_original: Callable[[str], dict[str, Any]] | None = None


class _Starter:
    """A spawned worker unpickles this before it has the parent's path or main module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_START.format(home=str(Path(__file__).parents[2])), {})


def inherit() -> None:
    """For the workers of multiprocessing, and so of torch's and DGL's data loaders."""
    global _original
    if _original is None:
        _original = original = spawn.get_preparation_data

        @functools.wraps(original)
        def with_the_bridge(name: str) -> dict[str, Any]:
            return {**original(name), "nbkit": _Starter()}

        spawn.get_preparation_data = with_the_bridge


def stop_inheriting() -> None:
    global _original
    if _original is not None:
        spawn.get_preparation_data, _original = _original, None  # type: ignore[assignment]
    if str(STARTUP) in os.environ.get("PYTHONPATH", ""):
        os.environ["PYTHONPATH"] = os.pathsep.join(_other_folders())


def variables() -> dict[str, str]:
    """With these set, `import dgl` works in any Python, and in those that it starts."""
    return {"PYTHONPATH": os.pathsep.join([str(STARTUP), *_other_folders()])}


def _other_folders() -> list[str]:
    path = os.environ.get("PYTHONPATH")
    return [folder for folder in path.split(os.pathsep) if folder != str(STARTUP)] if path else []
