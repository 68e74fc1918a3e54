"""Allow and deny lists: which items may be recommended, from IDs or from files of them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Union

import numpy as np
from numpy.typing import NDArray

from nbkit.errors import NbkitError, error
from nbkit.files import Place, path_of
from nbkit.recsys.data.readers import columns, files, id_column
from nbkit.recsys.data.readers.table import cell_text
from nbkit.recsys.serve.results import Ids

ItemList = Union[Place, int, Iterable[object], None]

_FILE_ENDINGS = (".txt", ".csv", ".tsv", ".gz", ".xlsx", ".xls", ".ods")


class Allowed(NamedTuple):
    items: NDArray[np.bool_] | None = None  # None allows all
    notes: tuple[str, ...] = ()  # on the entries that match no item
    files: tuple[Path, ...] = ()  # that the lists were read from

    def warn(self) -> None:
        """For a call whose result does not show the notes."""
        for note in self.notes:
            warnings.warn(note, stacklevel=3)


def allowed_items(ids: Ids, only: ItemList, exclude: ItemList) -> Allowed:
    """An unknown ID is skipped with a note, since a shop's catalogue outgrows its model."""
    if only is None and exclude is None:
        return Allowed()
    items, notes, paths = np.full(len(ids), only is None), [], []
    for name, given, allows in (("allow", only, True), ("deny", exclude, False)):
        if given is None:
            continue
        cells = []
        for entry in _entries(ids, given):
            if isinstance(entry, os.PathLike):
                paths.append(path_of(entry))
                cells += _read(ids, paths[-1])
            else:
                cells.append(cell_text(entry))
        where = f"the {name} list"
        rows, unknown = ids.rows(ids.meant_by(cell, where) for cell in cells if cell.strip())
        if allows and unknown and not rows:
            raise ids.unknown(unknown[0], ", nor any other of the allow list")
        items[rows] = allows
        notes += ids.skipped(unknown, where)
    return Allowed(items, tuple(notes), tuple(paths))


def id_or_file(ids: Ids, word: str) -> str | Path:
    """An item's ID wins over a file of the same name."""
    is_file = word.lower().endswith(_FILE_ENDINGS) or os.path.exists(os.path.expanduser(word))
    return path_of(word) if is_file and word not in ids else word


def _entries(ids: Ids, given: Any) -> Iterable[object]:
    """Text inside a collection is always an ID, so that IDs from outside never open a file."""
    if isinstance(given, str):
        return [id_or_file(ids, given)]
    if hasattr(given, "columns") or getattr(given, "ndim", 1) > 1:
        summary = f"A list of items cannot be a whole {type(given).__name__}."
        raise error("bad-option", summary, 'Give its column of IDs, as in table["item_id"].')
    for method in ("tolist", "to_pylist"):  # numpy, pandas and torch; Arrow
        if hasattr(given, method):
            given = getattr(given, method)()
    entries = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if any(isinstance(entry, bool) for entry in entries):
        raise error("bad-option", "A list of items cannot be a mask.", "Give the items' IDs.")
    return entries


def _read(ids: Ids, path: Path) -> list[str]:
    try:
        cells = id_column.read(files.on_disk(path), ids.may_mean)
    except OSError as failure:
        summary = f"{path} cannot be read: {failure.strerror}."
        raise error("no-data", summary, "Give item IDs, or a file of them.") from None
    except NbkitError as failure:
        if failure.finding.code not in ("malformed-data", "ambiguous-data"):
            raise
        # The readers' own remedies name options that a list of items does not have.
        raise NbkitError(replace(failure.finding, remedy=id_column.PLAIN_FILE)) from None
    if columns.filled(cells) and not any(map(ids.may_mean, cells)):
        summary = f"{path} has no item of the model."
        remedy = f"{id_column.PLAIN_FILE} {ids.example()}"
        raise error("no-data", summary, remedy, found=columns.listed(cells[:3]))
    return cells
