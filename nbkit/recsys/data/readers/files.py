"""Files, folders and archives. All is unpacked in memory, so no archive can write to the disk."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from nbkit.recsys.data.readers import limits


class File(NamedTuple):
    label: str  # as the user would find it
    content: bytes


class Member(NamedTuple):
    size: int  # unpacked, as the directory says
    read: Callable[[], File]


Members = dict[PurePosixPath, Member]


def _zstandard(packed: io.BytesIO) -> Any:
    arrow = limits.library("pyarrow", "Zstandard files")
    return arrow.CompressedInputStream(arrow.BufferReader(packed.getvalue()), "zstd")


_COMPRESSIONS: dict[bytes | tuple[bytes, ...], Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstandard,
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}


def in_folder(folder: Path) -> Members:
    names = sorted(name for name in os.listdir(folder) if not (folder / name).is_dir())
    return {PurePosixPath(name): Member(0, partial(on_disk, folder / name)) for name in names}


def read_all(members: Sequence[Member], archive: File | None) -> list[File]:
    """The limit on what one file unpacks to also holds for an archive's total."""
    sizes, read = [member.size for member in members], []
    for n, member in enumerate(members):
        if archive:
            limits.check_unpacked(archive.label, len(archive.content), sum(sizes))
        read.append(member.read())
        sizes[n] = len(read[-1].content)  # more than was said, if it is compressed itself
    return read


def on_disk(path: Path) -> File:
    remedy = "Free some memory, or save only the user and item columns."
    limits.require_memory(path.stat().st_size, f"Opening {path}", remedy)
    return decompressed(File(str(path), path.read_bytes()))


def decompressed(file: File) -> File:
    """Goes by the first bytes, since a browser may unpack a download and leave its name."""
    label, content = file
    for _ in range(limits.NESTING):
        opener = next((o for magic, o in _COMPRESSIONS.items() if content.startswith(magic)), None)
        if opener is None:
            break
        with _unpacking(label), opener(io.BytesIO(content)) as stream:
            content = _drained(label, stream, len(file.content))
    return File(label, content)


def in_archive(file: File) -> Members | None:
    """The members of a zip or a tar; None for any other file, and for a workbook."""
    if file.content[257:263] in (b"ustar\0", b"ustar "):
        return _in_tar(file)
    if not is_zip(file):
        return None
    archive = _opened_zip(file)
    if _WORKBOOK_PARTS & set(archive.namelist()):
        return None

    def read(member: zipfile.ZipInfo) -> File:
        label = f"{file.label}:{member.filename}"
        limits.check_unpacked(label, member.compress_size, member.file_size)
        with _unpacking(file.label), archive.open(member) as stream:
            return decompressed(File(label, _drained(label, stream, member.compress_size)))

    return {
        PurePosixPath(member.filename.replace("\\", "/")): Member(
            member.file_size, partial(read, member)
        )
        for member in archive.infolist()
        if not member.filename.endswith("/")
    }


def is_zip(file: File) -> bool:
    return file.content.startswith((b"PK\3\4", b"PK\5\6")) or (
        file.label.lower().endswith(".zip") and zipfile.is_zipfile(io.BytesIO(file.content))
    )


def _opened_zip(file: File) -> zipfile.ZipFile:
    with _unpacking(file.label):
        archive = zipfile.ZipFile(io.BytesIO(file.content))
    limits.check_members(file.label, len(archive.infolist()))
    return archive


def check_zip(file: File) -> None:
    """Hold a zip that another library will unpack to the limits and to its own checksums."""
    archive = _opened_zip(file)
    unpacked = sum(member.file_size for member in archive.infolist())
    limits.check_unpacked(file.label, len(file.content), unpacked)
    with _unpacking(file.label):
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")


def _in_tar(file: File) -> Members:
    def read(member: tarfile.TarInfo) -> File:
        label = f"{file.label}:{member.name}"
        limits.check_unpacked(label, len(file.content), member.size)
        with _unpacking(file.label):
            stream = archive.extractfile(member)
            return decompressed(File(label, stream.read() if stream else b""))

    members: Members = {}
    with _unpacking(file.label):
        archive = tarfile.TarFile(fileobj=io.BytesIO(file.content))
        for count, member in enumerate(archive, 1):
            limits.check_members(file.label, count)
            if member.isfile():  # never a link or a device
                members[PurePosixPath(member.name)] = Member(member.size, partial(read, member))
    return members


def _drained(label: str, stream: Any, packed: int) -> bytes:
    whole = io.BytesIO()
    while piece := stream.read(2**24):
        limits.check_unpacked(label, packed, whole.tell() + len(piece))
        whole.write(piece)
    return whole.getvalue()


@contextmanager
def _unpacking(label: str) -> Iterator[None]:
    try:
        yield
    except (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
        *(EOFError, OSError, ValueError, OverflowError),
        RuntimeError,  # a password, or a method that Python lacks
    ) as failure:
        raise limits.damaged(label, failure) from None
