"""What --dataset may name: the demo, a published data set, a folder or a zip."""

from __future__ import annotations

import lzma
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from nbkit.display.console import Console, console_for
from nbkit.errors import error
from nbkit.host import Host
from nbkit.recsys import published
from nbkit.recsys.adjacency_lists import File, read_lists, refuse_stand_in
from nbkit.recsys.dataset import Dataset
from nbkit.recsys.demo import demo
from nbkit.recsys.reading.options import Reading

FILES = ("train.txt", "test.txt")
MOST_UNPACKED_BYTES = 2**30  # of one file in a zip; Amazon-Book's train.txt has 14 MB
CHOICES = (
    f"Give demo, {', '.join(published.SHA256)}, or a folder or zip with train.txt and test.txt."
)


def load_dataset(source: Any = "demo", *, progress: bool = True, **options: Any) -> Dataset:
    """Load "demo", "gowalla", "yelp2018", "amazon-book", or a folder or zip of your own."""
    return load(source, console_for(progress), Reading.of(options))


def load(source: Any, console: Console, reading: Reading | None = None) -> Dataset:
    if isinstance(source, Dataset):
        return source
    source = os.fspath(source)
    path = Path(os.path.expanduser(source))
    try:
        if not (path / FILES[0]).exists():  # a folder of your own wins over a name of ours
            if source.lower() == "demo":
                return demo()
            if source.lower() in published.SHA256:
                path = published.fetch(source.lower(), Host(), console)
        if not path.exists():
            raise error("no-data", f"There is no data set or path {source!r}.", CHOICES)
        files = _in_folder(path) if path.is_dir() else _in_zip(path)
    except OSError as failure:
        raise error(
            "unreadable-data",
            f"{failure.filename or source} cannot be read: {failure.strerror or failure}.",
            "Check the path and its permissions.",
        ) from None
    return read_lists(source, *files)


def _in_folder(folder: Path) -> list[File]:
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise error(
            "no-data",
            f"{folder} has no {' and no '.join(missing)}.",
            CHOICES,
            found=", ".join(sorted(os.listdir(folder))[:8]) or "nothing",
        )
    return [File(str(folder / name), (folder / name).read_bytes()) for name in FILES]


def _in_zip(path: Path) -> list[File]:
    """The two files are read in memory, so no name in the archive can place anything on disk."""
    with path.open("rb") as file:
        start = file.read(400)
    if not start.startswith(b"PK") and not zipfile.is_zipfile(path):
        refuse_stand_in(str(path), start.decode(errors="replace"))
        raise error("malformed-data", f"{path} is neither a folder nor a zip.", CHOICES)
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(path, archive)
            return [File(f"{path}:{member.filename}", archive.read(member)) for member in members]
    except (
        *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError),
        RuntimeError,  # a password, or a method that Python lacks
    ) as failure:
        raise error(
            "malformed-data",
            f"{path} is damaged, cut short or encrypted.",
            "Download or pack it again, or unpack it yourself and give the folder.",
            error=failure,
        ) from None


def _members(path: Path, archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    named = {PurePosixPath(info.filename.replace("\\", "/")): info for info in archive.infolist()}
    folders = [n.parent for n in named if n.name == FILES[0] and n.with_name(FILES[1]) in named]
    if len(folders) != 1:
        raise error(
            "no-data",
            f"{path} must hold one train.txt with a test.txt beside it, not {len(folders)}.",
            "Unpack it, and give the folder that you mean.",
            found=", ".join(map(str, (folders or list(named))[:8])) or "nothing",
        )
    members = [named[folders[0] / name] for name in FILES]
    for member in members:
        if member.file_size > MOST_UNPACKED_BYTES:
            raise error(
                "too-large",
                f"{path}:{member.filename} unpacks to {member.file_size:,} bytes; the limit in a "
                f"zip is {MOST_UNPACKED_BYTES:,}.",
                "If that is right, unpack it yourself and give the folder.",
            )
    return members
