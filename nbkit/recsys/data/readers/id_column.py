"""The item IDs of a file that lists items: one on each line, or a column of a table."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import zip_longest

from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, dialect, files, limits, preamble, sheets, text
from nbkit.recsys.data.readers.header import HEADER_WITHIN, commonest_width

PLAIN_FILE = "Save it as UTF-8 text with one item ID a line, or as a table with a column item_id."

Rows = list[tuple[int, list[str]]]  # each with its line number
IsItem = Callable[[str], bool]


def read(file: files.File, is_item: IsItem) -> list[str]:
    rows = _rows(file, is_item)
    widest = max((columns.filled(row) for _, row in rows[:HEADER_WITHIN]), default=0)
    for at, (_, row) in enumerate(rows[:HEADER_WITHIN]):
        if any(map(is_item, row)):
            break
        is_title = not columns.filled(row[1:]) and widest > 1
        if not is_title and (column := _named(file.label, row)) is not None:
            return _below(file.label, row, column, rows[at + 1 :])
    if len(rows) == 1:
        return rows[0][1]
    return _only_possible(file.label, rows, is_item)


def _rows(file: files.File, is_item: IsItem) -> Rows:
    source = text.opened(file, None)
    if isinstance(source, text.Text) and not source.is_json:
        return _lines(preamble.skipped(source, Reading()), is_item)
    if isinstance(source, text.Text) or source.content.startswith(b"PAR1"):
        raise limits.malformed(file.label, "a list of items cannot be JSON or Parquet", PLAIN_FILE)
    filled = [sheet for sheet in sheets.read(source).values() if sheet]
    if len(filled) > 1:
        raise error("ambiguous-data", f"{file.label} has more than one sheet.", PLAIN_FILE)
    return sheets.as_text(filled[0]) if filled else []


def _lines(source: text.Text, is_item: IsItem) -> Rows:
    found = dialect.detect(source, Reading())
    if found.separator == " " or commonest_width([r for _, r in found.sample(source.start())]) < 2:
        found = dialect.Dialect(",", quotes=True)  # one column, whose IDs may have blanks in them
    rows = []
    for first, last, row in found.records(found.regular(source.content)):
        if last > first and (not row or row[-1].endswith("\n")):
            where = f"{source.label}, line {first}"
            raise limits.malformed(where, "a quote is opened and not closed", PLAIN_FILE)
        if columns.filled(row):
            rows.append((first, row))
    if any(len(row) > 1 and is_item(found.separator.join(row)) for _, row in rows):
        return [(line, [found.separator.join(row)]) for line, row in rows]  # as in "Matrix, The"
    return rows


def _named(label: str, row: list[str]) -> int | None:
    """The item column, if `row` is a header that names it."""
    if [cell.strip().lower() for cell in row] == ["id"]:  # beside others, it may number the rows
        return 0
    return columns.by_name(label, row, {}, ("item",)).get("item")


def _below(label: str, header: list[str], column: int, rows: Rows) -> list[str]:
    for line, row in rows:
        if len(row) <= column or columns.filled(row[len(header) :]):
            cause = f"the header has {len(header)} fields, and this line has {len(row)}"
            raise limits.malformed(f"{label}, line {line}", cause, PLAIN_FILE)
    return [row[column] for _, row in rows]


def _only_possible(label: str, rows: Rows, is_item: IsItem) -> list[str]:
    """The one column that can be the IDs. A number may match an item by chance, as a stock level
    or a row number does, so a column of numbers counts only if no other column has digits."""
    table = [list(cells) for cells in zip_longest(*(row for _, row in rows), fillvalue="")]
    possible = [cells for cells in table if any(map(is_item, cells))]
    if not possible:
        return [cell for cells in table for cell in cells]
    if all(re.fullmatch(r"[\d\s.,]+", cell) for cell in filter(is_item, possible[0])):
        possible += [c for c in table if c is not possible[0] and re.search(r"\d", "".join(c))]
    if len(possible) > 1:
        summary = f"More than one column of {label} could be the item IDs."
        raise error("ambiguous-data", summary, PLAIN_FILE, first_row=columns.listed(rows[0][1]))
    return possible[0]
