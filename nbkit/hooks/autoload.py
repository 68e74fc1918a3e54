"""The .pth file with which `nbkit install --dgl-autoload` starts nbkit in every Python."""

from __future__ import annotations

from collections.abc import Iterable

from nbkit.hooks.children import STARTUP, autoloaded_modules
from nbkit.hooks.library import Library


def pth_text(libraries: Iterable[Library]) -> str:
    """It holds its own source: importing nbkit would add tens of milliseconds to every start."""
    source = (STARTUP / "nbkit_autoload.py").read_text(encoding="ascii")
    source += f"wait_for({autoloaded_modules(libraries)})\n"
    return f"# nbkit's autoload, format 2\nimport sys; exec({source!r}, {{}})\n"
