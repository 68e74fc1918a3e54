"""From tables to interactions: read the chosen columns, and filter the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.errors import NbkitError
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.table import Table, empty
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION
from nbkit.recsys.data.tables import dates, filters, list_cells, names, roles, values

_PARTS = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "验证", "验证集"), VALIDATION),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), TEST),
}


def interactions(
    tables: Sequence[Table], parts: Sequence[int | None], reading: Reading, named: bool
) -> Interactions:
    """`parts` has each table's part of a given split. If `named`, names come from elsewhere."""
    found = list_cells.exploded(_read(tables, parts, reading, named), reading.item_separator)
    called = {role: column.name for role, column in found.items() if role != "part"}
    with ThreadPoolExecutor(2) as pool:  # Arrow works without the GIL
        each = pool.map if limits.room_for_threads() else map
        (user, users), (item, items) = each(
            lambda role: values.ids(values.as_text(found[role])), ("user", "item")
        )
    values.refuse_rounded(found["user"], user, users)
    values.refuse_rounded(found["item"], item, items)
    rows = Interactions(user, item, users.to_pylist(), items.to_pylist())
    rows.notes += dict.fromkeys(note for table in tables for note in table.notes)
    rows.read_as = {**tables[0].read_as, "columns": called}
    where, only_file = found["user"].where, f"{tables[0].label}, " if len(tables) == 1 else ""
    rows.place = lambda row: where(row).removeprefix(only_file)

    filters.drop_what_has_no_ids(rows, called)
    rows.notes += values.doubts("user", users) + values.doubts("item", items)
    sample = rows.items[:: len(items) // limits.SAMPLE_ROWS + 1]
    if mark := list_cells.separator_in(sample):
        example = limits.quoted(max(sample, key=lambda cell: cell.count(mark)))
        rows.notes.append(
            f"Each cell of column {called['item']} is one item, even {example}. "
            + message("If the cells hold lists of items, give {}.", list_cells.splitting_at(mark))
        )
    if "event" in found and (reading.events or not pa.types.is_nested(found["event"].cells.type)):
        filters.keep_events(rows, found["event"], reading.events)
    if "time" in found:
        has_split = "part" in found or "split" in found
        _add_times(rows, found["time"].only(rows.kept), reading, has_split)
    filters.apply_measures(rows, found, reading, tables[0].read_as.get("separator"))
    if "part" in found:
        rows.part = found["part"].cells.to_numpy()
    elif "split" in found:
        rows.part = _parts(found["split"], rows.kept)
    if "name" in found:
        names.from_column(rows, found["name"], reading.name_column is not None)
    return rows


def _read(
    tables: Sequence[Table], parts: Sequence[int | None], reading: Reading, named: bool
) -> dict[str, values.Column]:
    """The columns that all the tables have, by role and end to end. "part" is each row's part."""
    chosen = [roles.choose(table, reading, named, parts[0] is not None) for table in tables]
    shared = [role for role in chosen[0] if all(role in found for found in chosen)]
    read = [table.read([found[r] for r in shared]) for table, found in zip(tables, chosen)]
    sizes = [len(cells[0]) for cells in read]
    if not any(sizes):
        raise empty(tables[0].label, tables[0].names)
    starts = np.cumsum([0, *sizes])

    def where(row: int) -> str:
        n = int(np.searchsorted(starts, row, "right")) - 1
        return f"{tables[n].label}, {tables[n].place(row - int(starts[n]))}"

    found = {
        role: _joined(tables[0].called(chosen[0][role]), [cells[n] for cells in read], where)
        for n, role in enumerate(shared)
    }
    if parts[0] is not None:
        found["part"] = _joined("", [pa.array(np.repeat(np.array(parts, np.int8), sizes))], where)
    return found


def _joined(
    name: str, pieces: list[pa.Array | pa.ChunkedArray], where: Callable[[int], str]
) -> values.Column:
    pieces = [values.chunked(piece) for piece in pieces]
    if len({piece.type for piece in pieces}) > 1:
        pieces = [values.as_text(values.Column(name, piece, where)) for piece in pieces]
    chunks = [chunk for piece in pieces for chunk in piece.chunks]
    return values.Column(name, pa.chunked_array(chunks, pieces[0].type), where)


def _add_times(
    rows: Interactions, column: values.Column, reading: Reading, has_split: bool
) -> None:
    """Times that cannot be read stop only a split that would go by them."""
    try:
        time = dates.times(column, reading.dates, reading.decimal)
    except NbkitError as failure:
        if reading.by_time:
            raise
        if reading.split == "auto" and not has_split and dates.has_any(column):
            or_else = message(" Or give {} to do without the dates.", option("split", "random"))
            finding = replace(failure.finding, remedy=failure.finding.remedy + or_else)
            raise NbkitError(finding) from None
        rows.notes.append(
            message("Read no times. {} {}", failure.finding.summary, failure.finding.remedy)
        )
        return
    known = np.isfinite(time)
    if reading.by_time or known.any():
        rows.time = np.where(known, time, np.nan)


def _parts(column: values.Column, kept: NDArray[np.bool_]) -> NDArray[np.int8]:
    codes, distinct = values.encoded(values.as_text(column))
    words = [word.strip().lower() for word in distinct.to_pylist()]
    parts = np.array([_PARTS.get(word, -1) for word in words], np.int8)[codes]
    if (unknown := kept & (parts < 0)).any():
        remedy = message("Correct it, or give {} to ignore that column.", option("split", "random"))
        raise column.fault(int(unknown.argmax()), "is not train, valid or test", remedy)
    return parts
