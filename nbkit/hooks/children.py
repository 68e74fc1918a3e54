"""Carry the enabled libraries into new Python processes. A forked one has them already."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import spawn
from pathlib import Path
from typing import Any, NamedTuple

from nbkit.hooks.library import Library

STARTUP = Path(__file__).parent / "startup"

# startup/sitecustomize.py reads these two.
AUTOLOAD = "NBKIT_AUTOLOAD"  # the modules whose import starts nbkit
AT_ONCE = "NBKIT_RUN"  # 1 starts it before the program's first line


class _Call(NamedTuple):
    """Unpickling it makes the call."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


_first_calls: list[_Call] = []


def in_spawned_workers(enable: Callable[..., None], libraries: Sequence[Library]) -> None:
    """For the workers of multiprocessing, and so of every data loader.

    A worker makes these calls before it has the parent's sys.path or main module.
    """
    find_nbkit = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})"
    calls = [_Call(exec, (find_nbkit, {})), _Call(enable, tuple(libraries))]
    _first_calls[:] = calls if libraries else []
    if libraries:
        _extend_preparation_data()


@functools.cache
def _extend_preparation_data() -> None:
    original = spawn.get_preparation_data

    @functools.wraps(original)
    def with_our_calls(name: str) -> dict[str, Any]:
        return {**original(name), "nbkit": list(_first_calls)}

    spawn.get_preparation_data = with_our_calls


def variables(libraries: Iterable[Library]) -> dict[str, str]:
    """With these set, any Python starts nbkit when it imports one of the libraries."""
    return {
        "PYTHONPATH": os.pathsep.join([str(STARTUP), *_other_folders()]),
        AUTOLOAD: " ".join(autoloaded_modules(libraries)),
    }


def autoloaded_modules(libraries: Iterable[Library]) -> list[str]:
    return sorted({library.module for library in libraries if library.autoloads})


def export(libraries: Sequence[Library]) -> None:
    """Set the variables in this process, for every Python that it starts, or take them out."""
    os.environ.update(variables(libraries))
    if not libraries:
        os.environ["PYTHONPATH"] = os.pathsep.join(_other_folders())


def has_exported() -> bool:
    """Whether this process or its parent has, even if every library has been disabled since."""
    return AUTOLOAD in os.environ


def _other_folders() -> list[str]:
    path = os.environ.get("PYTHONPATH")
    return [folder for folder in path.split(os.pathsep) if folder != str(STARTUP)] if path else []
