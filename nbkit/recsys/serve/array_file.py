"""The container of a model: a zip of one JSON document and .npy arrays of plain numbers.

`numpy.load` opens it too. Every member has a CRC and the document lists the arrays, so damage
is found wherever it falls. Nothing in it is ever unpickled or unpacked to disk.
"""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nbkit
from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error, is_out_of_memory
from nbkit.files import replacing
from nbkit.host import Host

FORMAT = 3  # the one that is written
DOCUMENT = "nbkit-model.json"
_NAME_AT = 30  # the offset of the first member's name in any zip
_GIVE_A_MODEL = message("Give the file that training wrote to {}.", option("out"))

Arrays = Mapping[str, NDArray[Any]]


def write(path: Path, document: Mapping[str, Any], arrays: Arrays) -> None:
    head = {"format": FORMAT, "nbkit": nbkit.__version__, "arrays": list(arrays)}
    text = json.dumps({**head, **document}, allow_nan=False)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), (1, 0), allow_pickle=False)


def is_model(path: Path) -> bool:
    """Whether it starts as a model does, whole or not."""
    try:
        with path.open("rb") as file:
            return file.read(_NAME_AT + len(DOCUMENT))[_NAME_AT:] == DOCUMENT.encode()
    except OSError:
        return False


def read(path: Path, with_arrays: bool = True) -> tuple[dict[str, Any], Arrays]:
    """The document and the arrays."""
    try:
        file = path.open("rb")
    except OSError as failure:
        raise error(
            "no-model",
            f"{path} cannot be read: {failure.strerror}.",
            _GIVE_A_MODEL,
        ) from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            _check_size(path, archive.getinfo(DOCUMENT).file_size)
            document = json.loads(archive.read(DOCUMENT))
            _check_format(path, document)
            names = document["arrays"] if with_arrays else []
            members = {name: archive.getinfo(f"{name}.npy") for name in names}
            _check_size(path, sum(member.file_size for member in members.values()))
            return document, {name: _array(archive, member) for name, member in members.items()}
    except Exception as failure:  # zipfile, its codecs and numpy's parser raise a dozen kinds
        if isinstance(failure, NbkitError) or is_out_of_memory(failure):
            raise
        if is_model(path):
            raise damaged(path, failure) from None
        raise error(
            "not-a-model",
            f"{path} is not an nbkit model, or its start is damaged.",
            "Pickles are never opened. " + _GIVE_A_MODEL,
        ) from None


def damaged(path: Path, cause: Exception) -> NbkitError:
    return error(
        "damaged-model",
        f"{path} is damaged or cut short.",
        "Copy or download it again. If there is no good copy, train again.",
        error=f"{type(cause).__name__}: {cause}"[:200],
    )


def too_large(summary: str) -> NbkitError:
    remedy = "Free some memory, raise the job's limit (`ulimit -v`), or use a larger machine."
    return error("out-of-memory", summary, remedy)


def _check_format(path: Path, document: Mapping[str, Any]) -> None:
    version = document["format"]
    if type(version) is not int or version < 1:
        raise ValueError(f"there is no format {version!r}")
    if version > FORMAT:
        raise error(
            "newer-format",
            f"{path} has format {version}, from a newer nbkit; this one reads up to {FORMAT}.",
            f"Upgrade nbkit to {document.get('nbkit', 'its latest release')} or later.",
        )


def _check_size(path: Path, size: int) -> None:
    if size > 2**26 and (free := Host().free_memory()) is not None and size > free:
        if size > 1032 * path.stat().st_size:  # more than deflate can pack
            raise ValueError(f"it claims to hold {size:,} bytes")
        raise too_large(
            f"{path} holds {size / 1e9:.2f} GB, and {free / 1e9:.2f} GB of memory is free."
        )


def _array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    """The header is checked first, because numpy allocates whatever it claims."""
    with archive.open(info) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{info.filename} holds {dtype}, not numbers")
        if member.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
            raise ValueError(f"{info.filename} is not as long as its header says")
    with archive.open(info) as member:  # reading to the end checks the CRC
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)
