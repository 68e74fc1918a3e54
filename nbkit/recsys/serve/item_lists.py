"""Allow and deny lists: which items may be recommended, from ids or from files of them."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Union

import numpy as np
from numpy.typing import NDArray

from nbkit.errors import NbkitError, error
from nbkit.files import Place, path_of
from nbkit.recsys.data.readers import files, text
from nbkit.recsys.serve.results import Ids

ItemList = Union[Place, int, Iterable[object], None]

_FILE_ENDINGS = (".txt", ".csv", ".tsv", ".gz", ".xlsx")
_PLAIN_FILE = "Save it as UTF-8 text with one item id a line."


class Allowed(NamedTuple):
    items: NDArray[np.bool_] | None = None  # None allows all
    notes: tuple[str, ...] = ()


def allowed_items(ids: Ids, only: ItemList, exclude: ItemList) -> Allowed:
    """An unknown id is skipped with a note, since a shop's catalogue outgrows its model."""
    if only is None and exclude is None:
        return Allowed()
    items, notes = np.full(len(ids), only is None), []
    for name, given, allows in (("allow", only, True), ("deny", exclude, False)):
        if given is not None:
            rows, unknown = ids.rows(_listed(ids, given))
            if allows and unknown and not rows:
                raise ids.unknown(unknown[0], ", nor any other of the allow list")
            items[rows] = allows
            notes += ids.skipped(unknown, f"the {name} list")
    return Allowed(items, tuple(notes))


def id_or_file(ids: Ids, word: str) -> str | Path:
    """An item's id wins over a file of the same name."""
    is_file = word.lower().endswith(_FILE_ENDINGS) or os.path.exists(os.path.expanduser(word))
    return path_of(word) if is_file and word not in ids else word


def _listed(ids: Ids, given: ItemList) -> Iterator[object]:
    """Text inside a collection is always an id, so that ids from outside never open a file."""
    if isinstance(given, str):
        entries: Iterable[object] = [id_or_file(ids, given)]
    else:
        entries = given if isinstance(given, Iterable) else [given]
    for entry in entries:
        yield from _read(ids, path_of(entry)) if isinstance(entry, os.PathLike) else [entry]


def _read(ids: Ids, path: Path) -> list[str]:
    """The file's lines or, if it is a table, its one column of ids. A heading is passed over."""
    lines = [line for line in _text_of(path).split("\n") if line.strip()]
    layouts = [[[ids.respelt(line) for line in lines]]]
    for separator in ",;\t":
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        if len(rows) == 1:
            rows = [[cell] for cell in rows[0]]
        columns: dict[int, list[str]] = {}
        for row in rows:
            for place, cell in enumerate(row):
                if cell.strip():
                    columns.setdefault(place, []).append(ids.respelt(cell))
        layouts.append(list(columns.values()))

    def known(column: list[str]) -> int:
        return len({cell for cell in column if cell in ids})

    layout = max(layouts, key=lambda layout: max(map(known, layout), default=0))
    best, *others = sorted(layout, key=known, reverse=True)
    if lines and known(best) == 0:
        summary = f"{path} has no item of the model, in any column."
        raise error("no-data", summary, f"{_PLAIN_FILE} {ids.example()}", found=repr(lines[0][:60]))
    if others and 2 * known(others[0]) > known(best):
        raise error("ambiguous-data", f"Two columns of {path} could be the item ids.", _PLAIN_FILE)
    return best[next((n for n, cell in enumerate(best) if cell in ids), 0) :]


def _text_of(path: Path) -> str:
    try:
        return text.decoded(files.on_disk(path)).content.decode()
    except OSError as failure:
        summary = f"{path} cannot be read: {failure.strerror}."
        raise error("no-data", summary, "Give item ids, or a file of them.") from None
    except NbkitError as failure:
        if failure.finding.code != "malformed-data":
            raise
        raise error("malformed-data", failure.finding.summary, _PLAIN_FILE) from None
