"""The table of an Excel or OpenDocument workbook."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, files, limits, sheets
from nbkit.recsys.data.readers.header import HEADER_WITHIN, find_header
from nbkit.recsys.data.readers.limits import SAMPLE_ROWS
from nbkit.recsys.data.readers.table import Table, above, cell_text, empty


def table(file: files.File, reading: Reading) -> Table:
    book = sheets.read(file, reading.sheet)
    name = _choose(file.label, book, reading)
    sheet = [row for row in book[name] if row[0] > reading.skip_lines]
    rows = sheets.as_text(sheet, SAMPLE_ROWS)
    label = f"{file.label}, sheet {name}"
    if not rows:
        raise empty(label)
    header, first = find_header(label, rows, reading)
    if first == len(rows):
        raise empty(label, header)
    body = [row for row in sheet if row[0] >= rows[first][0]]
    top = first - (header is not None)

    def read(wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        return [pa.array([cell_text(row[n]) for _, row in body], pa.string()) for n in wanted]

    return Table(
        label,
        header or [""] * len(rows[first][1]),
        read,
        lambda row: f"row {body[row][0]}",
        {"format": "workbook", "sheet": name, "header_line": rows[top][0] if header else 0},
        () if header else [row for _, row in rows[first:]],
        [above(rows[top][0], header is not None, "row")] if top else [],
    )


def _choose(label: str, book: dict[str, sheets.Sheet], reading: Reading) -> str:
    names = list(book)
    if reading.sheet is not None:
        likely = [name for name in names if name == reading.sheet]
        summary = f"{label} has no sheet {limits.quoted(reading.sheet)}."
    elif len(names) == 1:
        likely = names
    else:
        merits = {name: _merit(book[name], reading) for name in names}
        likely = [name for name, merit in merits.items() if merit == max(merits.values())]
        summary = f"More than one sheet of {label} may hold the table."
    if len(likely) != 1:
        raise error(
            "ambiguous-data",
            summary,
            message("Name one with {}.", option("sheet")),
            sheets=columns.listed(names),
        )
    return likely[0]


def _merit(sheet: sheets.Sheet, reading: Reading) -> tuple[bool, bool, bool]:
    tops = [row for _, row in sheets.as_text(sheet, HEADER_WITHIN)]
    return (
        any({"user", "item"} <= columns.by_name("", row, {}, ()).keys() for row in tops),
        any(columns.score(row, reading) > 1 for row in tops),
        any(columns.filled(row) > 1 for row in tops),
    )
