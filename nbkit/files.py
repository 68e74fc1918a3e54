"""Write a file so that a kill or a full disk leaves the one that was there before."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Union

from nbkit.errors import NbkitError, error

Place = Union[str, "os.PathLike[str]"]


def path_of(place: Place) -> Path:
    if not isinstance(place, (str, os.PathLike)) or os.fspath(place) == "":
        raise error("bad-option", f"{place!r} is not a path.", "Give the name of a file.")
    return Path(os.path.expanduser(place))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a draft, which takes the place of `path` once all of it is on the disk."""
    with _draft(path) as (file, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        with suppress(OSError):  # a new file, or a disk that has no modes
            shutil.copymode(target, file.name)
        os.replace(file.name, target)
        with suppress(OSError):  # some network disks cannot sync a folder
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def check_writable(path: Path) -> None:
    """Raise now what `replacing` would raise after hours of work."""
    with _draft(path):
        pass


def is_same_file(one: Path, other: Path) -> bool:
    """Under any spelling or link, and whether or not it exists yet."""
    one, other = Path(os.path.realpath(one)), Path(os.path.realpath(other))
    with suppress(OSError):
        return one.samefile(other)
    return one == other


def take_lock(file: BinaryIO) -> bool:
    """False on a file system with no locks. Raises BlockingIOError if another holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


@contextmanager
def _draft(path: Path) -> Iterator[tuple[BinaryIO, Path]]:
    target = Path(os.path.realpath(path))  # a link stays a link
    stem = f".nbkit-{zlib.crc32(os.fsencode(target.name)):08x}"
    draft = target.with_name(f"{stem}-{secrets.token_hex(4)}.part") if target.name else target
    try:
        if path.exists() and not path.is_file():
            raise _unwritable(path, "it is a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        for other in target.parent.glob(f"{stem}-*.part"):
            _remove_if_abandoned(other)
        try:
            with draft.open("xb") as file:
                with suppress(BlockingIOError):
                    take_lock(file)
                yield file, target
        finally:
            draft.unlink(missing_ok=True)
    except OSError as failure:
        raise _unwritable(path, failure.strerror or str(failure)) from None


def _remove_if_abandoned(draft: Path) -> None:
    """A writer holds a lock on its draft, and loses it when it is killed."""
    with suppress(OSError), draft.open("r+b") as file:
        if take_lock(file):
            draft.unlink()


def _unwritable(path: Path, cause: str) -> NbkitError:
    return error(
        "cannot-write",
        f"{path} cannot be written: {cause}.",
        "Whatever was there is unchanged. Free some space, or choose another path.",
    )
