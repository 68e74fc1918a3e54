"""Read what a shared library needs and defines, without loading it. Loading would run its code."""

from __future__ import annotations

import mmap
import os
import struct
from dataclasses import dataclass
from functools import cached_property

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits and little-endian, as is every machine that torch runs on
_DYNAMIC, _DYNSYM = 6, 11  # types of section
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29  # tags in the dynamic section
_PROCESSORS = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}


@dataclass(frozen=True)
class SharedLibrary:
    path: str
    processor: str | None  # as `platform.machine()` spells it
    needs: tuple[str, ...]
    rpath: tuple[str, ...]  # the loader looks in these folders before LD_LIBRARY_PATH
    runpath: tuple[str, ...]  # and in these after it
    _symbols: bytes
    _names: bytes

    @cached_property
    def defined(self) -> frozenset[str]:
        """Its symbols. GNU ld gives each symbol version, such as GLIBCXX_3.4.30, one of its own."""
        entries = struct.iter_unpack("<I2xH16x", self._symbols)
        return frozenset(_string(self._names, name) for name, section in entries if section)


def read(path: str) -> SharedLibrary | None:
    """None if the file is absent, damaged or not a 64-bit shared library."""
    if not os.path.isfile(path):  # opening a pipe would block
        return None
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(path, data) if data[: len(_MAGIC)] == _MAGIC else None
    except (OSError, ValueError, LookupError, OverflowError, struct.error):
        return None


def _parse(path: str, data: mmap.mmap) -> SharedLibrary:
    processor, table, count = struct.unpack_from("<18xH20xQ12xH", data)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", data[table : table + 64 * count]))
    index_of = {kind: index for index, (kind, *_) in enumerate(sections)}

    def content(index: int) -> bytes:
        _, offset, size, _ = sections[index]
        return data[offset : offset + size]

    names = content(sections[index_of[_DYNSYM]][-1])
    entries = list(struct.iter_unpack("<qQ", content(index_of[_DYNAMIC])))

    def strings(wanted: int) -> tuple[str, ...]:
        return tuple(_string(names, value) for tag, value in entries if tag == wanted)

    def folders(tag: int) -> tuple[str, ...]:
        origin = os.path.dirname(os.path.abspath(path))
        listed = ":".join(strings(tag)).replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
        return tuple(os.path.normpath(folder) for folder in listed.split(":") if folder)

    symbols = content(index_of[_DYNSYM])
    return SharedLibrary(
        path,
        _PROCESSORS.get(processor),
        strings(_NEEDED),
        folders(_RPATH),
        folders(_RUNPATH),
        symbols[: len(symbols) // 24 * 24],
        names,
    )


def _string(names: bytes, start: int) -> str:
    return names[start : names.find(b"\0", start)].decode(errors="replace")
