"""The folder in which programs that use pyg-lib keep its data. The stand-in stores nothing."""

from __future__ import annotations

import os

_chosen: str | None = None


def get_home_dir() -> str:
    return _chosen or os.path.expanduser(os.environ.get("PYG_LIB_HOME", "~/.cache/pyg_lib"))


def set_home_dir(path: str) -> None:
    global _chosen
    _chosen = path
