"""What a .dist-info or an .egg-info says. `read` gives the text of a file, if it has any."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path


def metadata_of(info: Path, read: Callable[[str], str | None]) -> str:
    """An .egg-info may be the file itself."""
    return read(f"{info}/METADATA") or read(f"{info}/PKG-INFO") or read(str(info)) or ""


def version_of(info: Path, read: Callable[[str], str | None]) -> str:
    """Empty if none is stated. The folder's name serves where it can, since reading is slow."""
    named = info.stem.partition("-")[2]
    if info.suffix == ".dist-info" and named and "_" not in named:
        return named
    stated = re.search(r"(?m)^Version: (\S+)", metadata_of(info, read))
    return stated[1] if stated else ""
