"""Which libraries are enabled, in this process and in those that it starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nbkit.hooks import children
from nbkit.hooks.finder import Finder
from nbkit.hooks.library import Library

_FINDER = Finder()
_declined: set[Library] = set()


def enable(*libraries: Library) -> None:
    """Attach each at its import, or now if it is loaded. This imports none of them."""
    _declined.difference_update(libraries)
    _serve(dict.fromkeys([*_FINDER.libraries, *libraries]))
    for library in libraries:
        if sys.modules.get(library.module):
            library.attach()


def enable_unless_declined(*libraries: Library) -> None:
    """When nobody asked: only those that the user has not turned off."""
    if new := [library for library in _allowed(libraries) if not is_enabled(library)]:
        enable(*new)


def enable_by_default(*libraries: Library) -> None:
    """The same, and for `!python` too."""
    if allowed := _allowed(libraries):
        children.export(allowed)
        enable_unless_declined(*allowed)


def _allowed(libraries: Iterable[Library]) -> list[Library]:
    return [each for each in libraries if not each.is_turned_off and each not in _declined]


def disable(*libraries: Library) -> None:
    """They stay off until `enable`, even if autoload starts later."""
    _declined.update(libraries)
    _remove(*libraries)
    os.environ.pop(children.AT_ONCE, None)


@contextmanager
def enabled(library: Library) -> Iterator[None]:
    """Enable it for a while, and then leave it as it was found."""
    if is_enabled(library):
        yield
        return
    was_declined = library in _declined
    enable(library)
    try:
        yield
    finally:
        (disable if was_declined else _remove)(library)


def is_enabled(library: Library) -> bool:
    return library in _FINDER.libraries


def _remove(*libraries: Library) -> None:
    attached = [library for library in libraries if is_enabled(library)]
    _serve(library for library in _FINDER.libraries if library not in libraries)
    for library in reversed(attached):
        library.detach()


def _serve(libraries: Iterable[Library]) -> None:
    _FINDER.serve(list(libraries))
    children.in_spawned_workers(enable, _FINDER.libraries)
    if children.has_exported():
        children.export(_FINDER.libraries)
