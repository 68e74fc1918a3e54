"""Excel and OpenDocument workbooks, through calamine."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree

import pyarrow as pa

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, files, limits
from nbkit.recsys.data.readers.header import HEADER_WITHIN, find_header
from nbkit.recsys.data.readers.limits import SAMPLE_ROWS
from nbkit.recsys.data.readers.table import Table, above, cell_text, empty

CELL_BYTES = 80  # calamine holds the whole rectangle in use, blank cells and all, and copies it
_PLACE = re.compile(rb"""\sr=["']([A-Za-z]+)(\d{1,12})["'][^<>/]*>""")  # not <c r="B7"/>
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def table(file: files.File, reading: Reading) -> Table:
    calamine = limits.library("python_calamine", "workbooks")
    with _opening(file.label):
        if files.is_zip(file):
            _check_size(file)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(file.content))
        name = _choose(file.label, book, reading)
        sheet = book.get_sheet_by_name(name)
        rows = _sample(sheet, reading.skip_lines)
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


def _sample(sheet: Any, skipped: int = 0) -> list[tuple[int, list[str]]]:
    grid = sheet.to_python(skip_empty_area=False, nrows=skipped + 5 * SAMPLE_ROWS)[skipped:]
    rows = ((n, [cell_text(cell) for cell in row]) for n, row in enumerate(grid, skipped + 1))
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


def _check_size(file: files.File) -> None:
    """Before calamine is asked, since it ends the process when it cannot allocate."""
    archive = files.opened_zip(file)
    members = archive.infolist()
    limits.check_unpacked(file.label, len(file.content), sum(m.file_size for m in members))
    for member in members:
        with archive.open(member) as stream:
            if member.filename == "content.xml":
                width, height = _ods_extent(stream)
            elif re.search(rb"<(\w+:)?worksheet\b", stream.read(4096)):
                stream.seek(0)
                width, height = _xlsx_extent(stream)
            else:
                continue
        limits.require_memory(
            width * height * CELL_BYTES,
            f"A sheet of {file.label}, in use up to row {height:,} and column {width:,},",
            "Delete the rows and columns beyond the table, or save it as CSV.",
        )


def _xlsx_extent(sheet: IO[bytes]) -> tuple[int, int]:
    """From the cells that have a value, since a sheet's stated dimension may be absent or wrong."""
    letters, height, rest = {b""}, 0, b""
    while piece := sheet.read(2**22):
        places = _PLACE.findall(rest + piece)
        letters.update(column for column, _ in places)
        height = max([height, *map(int, {row for _, row in places})])
        rest = piece[-1024:]
    last = max(letters, key=lambda column: (len(column), column.upper())).upper()
    return sum((letter - 64) * 26**n for n, letter in enumerate(reversed(last))), height


def _ods_extent(content: IO[bytes]) -> tuple[int, int]:
    """Blank rows and cells are stored once, with a count, and matter only before a filled one."""
    width = height = column = row = 0
    filled = False
    for _, element in ElementTree.iterparse(content):
        tag = element.tag.removeprefix(_ODS)
        if tag.endswith("table-cell"):
            column += int(element.get(f"{_ODS}number-columns-repeated", 1))
            if len(element) or any(name.endswith("value-type") for name in element.attrib):
                width, filled = max(width, column), True
        elif tag == "table-row":
            row += int(element.get(f"{_ODS}number-rows-repeated", 1))
            height, column, filled = max(height, row) if filled else height, 0, False
            element.clear()
        elif tag == "table":
            row = 0
    return width, height


@contextmanager
def _opening(label: str) -> Iterator[None]:
    try:
        yield
    except (NbkitError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as failure:  # a panic in Rust is no Exception
        raise limits.damaged(label, failure) from None
