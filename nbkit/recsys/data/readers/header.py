"""Which row is the header, if any, and where the data begins."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers.columns import filled, listed, may_be, score
from nbkit.recsys.data.readers.limits import malformed

HEADER_WITHIN = 50  # rows
IF_LISTS = message("If a line is a user and their items, give {}.", option("layout", "lists"))


class Header(NamedTuple):
    names: list[str] | None
    first: int  # the index of the first row of data


def find_header(label: str, rows: list[tuple[int, list[str]]], reading: Reading) -> Header:
    """`rows` are the first that are not blank, each with its line number.

    The first of the numbered rules that applies decides.
    """
    cells = [row for _, row in rows]
    # 1. The user has named the line.
    if reading.header_line:
        for index, (line, row) in enumerate(rows):
            if line == reading.header_line:
                return Header(row, index + 1)
        cause = f"line {reading.header_line} is blank, or too far down to be the header"
        raise malformed(label, cause, message("Check {}.", option("header_line")))
    # 2. A row names two or more columns that we know. What is above it is a title.
    scores = [score(row, reading) for row in cells[:HEADER_WITHIN]]
    if max(scores) >= 2 and reading.header_line is None:
        at = scores.index(max(scores))
        return Header(cells[at], at + 1)

    # Otherwise the table begins at the first row of full width, which is a header or is data.
    width = commonest_width(cells)
    at = next((n for n, row in enumerate(cells) if len(row) >= width and filled(row) > 1), 0)
    if any(_is_figure(row[0]) for row in cells[:at]):  # no title, but a row that is short
        if len(cells[0]) == 1:
            skip = option("skip_lines", rows[at][0] - 1)
            remedy = message("If the data begins on line {}, give {}. ", rows[at][0], skip)
            cause = f"1 field where the rows below have {width}"
            raise malformed(f"{label}, line {rows[0][0]}", cause, remedy + IF_LISTS)
        at = 0
    first, below = cells[at], [row for row in cells[at + 1 :] if len(row) == len(cells[at])]
    columns = [(top.strip(), [c.strip() for c in rest]) for top, *rest in zip(first, *below)]
    # 3. It begins with a name for the user column, as "user,1,2" does: a header.
    if reading.header_line is None and may_be("user", first[0]):
        return Header(first, at + 1)
    # 4. One of its cells is a number or a date, or comes again further down its column: data.
    if reading.header_line == 0 or any(
        _is_figure(top) or top in rest for top, rest in columns if top
    ):
        return Header(None, at)
    # 5. It has digits wherever the rows below always do, as in "u1,i7": data.
    digits = [
        (_has_digit(top), all(map(_has_digit, rest))) for top, rest in columns if top and rest
    ]
    if digits and all(top for top, rest in digits if rest) and any(top for top, _ in digits):
        return Header(None, at)
    # 6. It names one column that we know, or has no digit where the rows below do: a header.
    if score(first, reading) or any(rest and not top for top, rest in digits):
        return Header(first, at + 1)
    raise error(
        "ambiguous-data",
        f"{label}, line {rows[at][0]} may be a header or a row of data.",
        message(
            "Give {} if it names the columns, and {} if not.",
            option("header_line", rows[at][0]),
            option("header_line", 0),
        ),
        understood=listed(first),
    )


def commonest_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if filled(row) > 1)
    return max(widths, key=lambda width: widths[width], default=1)


def _is_figure(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,:/ T-]*", cell.strip()))


def _has_digit(cell: str) -> bool:
    return any(map(str.isdecimal, cell))
