"""Cells that hold several items: real lists, as in JSON, or text such as "A B C" or "[1, 2]"."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbkit.display.message import option
from nbkit.recsys.data.tables.values import Column, as_text

_ID = r"[A-Za-z_]*\d[\w.-]*"
# Words between blanks, or beside one comma, are more often a title than a list.
_LISTS = {
    ",": rf"[\[({{][^,]*,.*[\])}}]|{_ID}(, ?{_ID})+|[^,\s]+(,[^,\s]+)+|[^,]+(,[^,]+){{2,}}",
    "|": r"[^|]+\|[\s\S]+",
    ";": r"[^;]+;[\s\S]+",
    " ": rf"\[?{_ID}( +{_ID})+\]?",
}


def separator_in(cells: Sequence[str]) -> str | None:
    """What stands between the items, if a third or more of the cells look like lists."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    for mark, pattern in _LISTS.items():
        if 3 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= max(len(cells), 1):
            return mark
    return None


def splitting_at(mark: str) -> str:
    return option("item_separator", "space" if mark == " " else mark)


def exploded(found: dict[str, Column], separator: str | None) -> dict[str, Column]:
    """A row for each item of a list. An empty list leaves one row with no item."""
    lists = found["item"].cells
    if not isinstance(lists.type, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)):
        if separator is None:
            return found
        text = pc.utf8_trim(as_text(found["item"]), "[](){} ")
        lists = (
            pc.utf8_split_whitespace(text)
            if separator == " "
            else pc.split_pattern(text, separator)
        )
        items = pc.utf8_trim(pc.list_flatten(lists), "'\" ")
    else:
        items = pc.list_flatten(lists)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    source = np.repeat(np.arange(len(lengths)), np.maximum(lengths, 1))
    listed = lengths[source] > 0
    items = items.take(pa.array(np.cumsum(listed) - 1, mask=~listed))
    where = found["item"].where
    return {
        role: replace(
            column,
            cells=items if role == "item" else column.cells.take(source),
            where=lambda row: where(int(source[row])),
        )
        for role, column in found.items()
    }
