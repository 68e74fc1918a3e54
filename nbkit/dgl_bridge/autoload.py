"""The .pth file with which `nbkit install --dgl-autoload` turns the bridge on in every Python."""

from __future__ import annotations

from nbkit.dgl_bridge.children import STARTUP


def pth_text() -> str:
    """It holds its own source: importing nbkit would add tens of milliseconds to every start."""
    source = (STARTUP / "nbkit_dgl_autoload.py").read_text(encoding="ascii")
    return f"# nbkit's DGL autoload, format 1\nimport sys; exec({source!r}, {{}})\n"
