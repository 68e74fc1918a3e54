"""Where a model's data came from, in a form that can be shared: no path stands in the clear."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from nbkit.errors import error
from nbkit.recsys.data.dataset import Dataset


def fingerprints(data: Dataset) -> set[str]:
    """Digests by which `check_not_among` knows the files that `data` was read from.

    The data's name is its path as it was typed, which still holds when a project has been moved.
    """
    found = {digest for file in data.files for digest in _digests(file)}
    typed = os.path.expanduser(data.name)
    if Path(typed).suffix:
        found.add(_digest(os.path.normpath(typed)))
    return found


def check_not_among(path: Path, known: Collection[str]) -> None:
    """Refuse to write over a model's data, under any spelling of its path or through a link."""
    real = os.path.realpath(path)
    spellings = (_digest(os.path.relpath(spelt)) for spelt in (path, real))
    if os.path.isfile(real) and any(digest in known for digest in (*_digests(path), *spellings)):
        summary = f"{path} is data that the model was trained on."
        raise error("file-exists", summary, "It was left as it is. Write to another path.")


def without_folders(text: str, data: Dataset) -> str:
    """`text` with each path that `data` was read from cut down to its last name."""
    names = data.reading.get("read_as", {}).get("names", "")
    paths = {data.name, str(Path(os.path.expanduser(data.name))), names, *map(str, data.files)}
    for path in sorted(paths, key=len, reverse=True):
        text = text.replace(path, Path(path).name or path)
    return text


def _digests(path: Path) -> Iterator[str]:
    yield _digest(os.path.realpath(path))
    with suppress(OSError):  # this one follows an unchanged file through hard links and renaming
        status = path.stat()
        yield _digest(f"{status.st_ino} {status.st_size} {status.st_mtime_ns}")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
