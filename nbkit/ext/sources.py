"""Which files of csrc/ make which library. A family's files are found by its name.

On the CPU they are cpu/FAMILY.cpp and any cpu/FAMILY.PART.cpp, and on a GPU gpu/FAMILY.cu. A family
with no file in a folder has no kernels for those devices.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).with_name("csrc")
DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Variant:
    """One library's worth of kernels. A program builds only those that it uses."""

    family: str
    dtype: str = "float32"  # a family that is built once has the default

    def __str__(self) -> str:
        return self.family if self.is_built_once else f"{self.dtype} {self.family}"

    @property
    def is_built_once(self) -> bool:
        return self.family in _built_once()

    @property
    def defines(self) -> list[str]:
        return [f"-DNB_VALUE={self.dtype.capitalize()}"]

    def units(self, folder: str) -> list[str]:
        return [*_units_in(folder)[self.family], f"{folder}/host.cpp"]


TRAINING = Variant("training")


def variants_in(folder: str) -> list[Variant]:
    """Every library that the sources in this folder of csrc/ can make."""
    return [
        Variant(family, dtype)
        for family in _units_in(folder)
        for dtype in (DTYPES[:1] if family in _built_once() else DTYPES)
    ]


def sources_of(units: list[str]) -> dict[str, str]:
    """These files of csrc/, and all that they include from there."""
    sources, waiting = {}, list(units)
    while waiting:
        name = waiting.pop()
        if name not in sources and (name in units or (SOURCES / name).is_file()):
            sources[name] = (SOURCES / name).read_text(encoding="utf-8")
            for header in re.findall(r'^#include "(.+)"', sources[name], re.MULTILINE):
                waiting.append(posixpath.normpath(posixpath.join(name, "..", header)))
    return sources


@cache
def _units_in(folder: str) -> dict[str, list[str]]:
    units: dict[str, list[str]] = {}
    for file in sorted((SOURCES / folder).iterdir()):
        if file.suffix in (".cpp", ".cu") and file.name != "host.cpp":
            units.setdefault(file.name.partition(".")[0], []).append(f"{folder}/{file.name}")
    return units


@cache
def _built_once() -> set[str]:
    """The families whose header has no `Value`, the type that varies from library to library."""
    headers = SOURCES.glob("families/*.h")
    return {h.stem for h in headers if not re.search(r"\bValue\*", h.read_text(encoding="utf-8"))}
