"""Excel and OpenDocument workbooks, through calamine."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, files, limits
from nbkit.recsys.data.readers.header import HEADER_WITHIN, find_header
from nbkit.recsys.data.readers.limits import SAMPLE_ROWS
from nbkit.recsys.data.readers.table import Table, above, empty
from nbkit.recsys.data.readers.values import cell_text

CELL_BYTES = 48  # calamine holds the whole rectangle in use, blank cells and all


def table(file: files.File, reading: Reading) -> Table:
    calamine = limits.library("python_calamine", "workbooks")
    with _opening(file.label):
        if files.is_zip(file):
            _check_size(file.label, files.opened_zip(file))
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.content))
        name = _choose(file.label, book, reading)
        sheet = book.get_sheet_by_name(name)
        rows = _sample(sheet)
    label = f"{file.label}, sheet {name}"
    if not rows:
        raise empty(label)
    header, first = find_header(label, rows, reading)
    if first == len(rows):
        raise empty(label, header)
    start, top = rows[first][0], first - (header is not None)

    def read(wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        with _opening(file.label):
            body = sheet.to_python(skip_empty_area=False)[start - 1 :]
        return [pa.array([cell_text(row[n]) for row in body], pa.string()) for n in wanted]

    return Table(
        label,
        header or [""] * len(rows[first][1]),
        read,
        lambda row: f"row {start + row}",
        {"format": "workbook", "sheet": name, "header_line": rows[top][0] if header else 0},
        () if header else [row for _, row in rows[first:]],
        [above(rows[top][0], header is not None, "row")] if top else [],
    )


def _sample(sheet: Any) -> list[tuple[int, list[str]]]:
    grid = sheet.to_python(skip_empty_area=False, nrows=5 * SAMPLE_ROWS)
    rows = ((n, [cell_text(cell) for cell in row]) for n, row in enumerate(grid, 1))
    return list(islice(((n, row) for n, row in rows if columns.filled(row)), SAMPLE_ROWS))


def _choose(label: str, book: Any, reading: Reading) -> str:
    names: list[str] = book.sheet_names
    if reading.sheet is not None:
        likely = [name for name in names if name == str(reading.sheet)]
        summary = f"{label} has no sheet {limits.quoted(reading.sheet)}."
    elif len(names) == 1:
        likely = names
    else:
        merits = {name: _merit(_sample(book.get_sheet_by_name(name)), reading) for name in names}
        likely = [name for name, merit in merits.items() if merit == max(merits.values())]
        summary = f"More than one sheet of {label} may hold the table."
    if len(likely) != 1:
        raise error(
            "ambiguous-data", summary, "Name one with --sheet.", sheets=columns.listed(names)
        )
    return likely[0]


def _merit(rows: list[tuple[int, list[str]]], reading: Reading) -> tuple[bool, bool, bool]:
    tops = [row for _, row in rows[:HEADER_WITHIN]]
    return (
        any({"user", "item"} <= columns.by_name("", row, {}, ()).keys() for row in tops),
        any(columns.score(row, reading) > 1 for row in tops),
        any(columns.filled(row) > 1 for row in tops),
    )


def _check_size(label: str, archive: zipfile.ZipFile) -> None:
    """Before calamine is asked, since it ends the process when it cannot allocate."""
    for member in archive.infolist():
        limits.check_unpacked(f"{label}:{member.filename}", member.compress_size, member.file_size)
        if member.filename.startswith("xl/worksheets/"):
            with archive.open(member) as stream:
                corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d+)"', stream.read(4096))
            if corner:
                width = sum((c - 64) * 26**n for n, c in enumerate(reversed(corner[1])))
                limits.require_memory(
                    width * int(corner[2]) * CELL_BYTES,
                    f"A sheet of {label}, in use up to cell {(corner[1] + corner[2]).decode()},",
                    "Delete the rows and columns beyond the table, or save it as CSV.",
                )


@contextmanager
def _opening(label: str) -> Iterator[None]:
    try:
        yield
    except (NbkitError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as failure:  # a panic in Rust is no Exception
        raise limits.damaged(label, failure) from None
