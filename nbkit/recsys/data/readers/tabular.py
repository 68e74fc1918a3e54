"""From tables to interactions: choose the columns, and drop the rows that are not interactions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbkit.errors import NbkitError, error
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, dates, names, values
from nbkit.recsys.data.readers.table import Table, empty
from nbkit.recsys.data.splits import TEST, TRAIN, VALIDATION

_PARTS = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "验证", "验证集"), VALIDATION),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), TEST),
}
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "合计", "总计")
_MEASURES = ("rating", "label", "quantity")  # the threshold goes by the first that there is


def interactions(
    tables: Sequence[Table], parts: Sequence[int | None], reading: Reading, named: bool
) -> Interactions:
    """`parts` has each table's part of a given split. If `named`, names come from elsewhere."""
    roles = [_roles(table, reading, named, parts[0] is not None) for table in tables]
    shared = [role for role in roles[0] if all(role in found for found in roles)]
    read = [table.read([found[r] for r in shared]) for table, found in zip(tables, roles)]
    sizes = [len(cells[0]) for cells in read]
    if not any(sizes):
        raise empty(tables[0].label, tables[0].names)
    starts = np.cumsum([0, *sizes])

    def where(row: int, briefly: bool = False) -> str:
        n = int(np.searchsorted(starts, row, "right")) - 1
        place = tables[n].place(row - int(starts[n]))
        return place if briefly and len(tables) == 1 else f"{tables[n].label}, {place}"

    called = {role: tables[0].called(roles[0][role]) for role in shared}
    found = {
        role: _joined(called[role], [cells[n] for cells in read], where)
        for n, role in enumerate(shared)
    }
    with ThreadPoolExecutor(2) as pool:  # Arrow works without the GIL
        (user, users), (item, items) = pool.map(
            lambda role: values.ids(values.as_text(found[role])), ("user", "item")
        )
    rows = Interactions(user, item, users.to_pylist(), items.to_pylist())
    rows.notes += dict.fromkeys(note for table in tables for note in table.notes)
    rows.read_as = {**tables[0].read_as, "columns": called}
    rows.place = lambda row: where(row, briefly=True)

    _drop_what_has_no_ids(rows, called)
    rows.notes += values.doubts("user", users) + values.doubts("item", items)
    _apply_measures(rows, found, reading, tables[0].read_as.get("separator"))
    if "time" in found:
        _add_times(rows, found["time"], reading)
    if parts[0] is not None:
        rows.part = np.repeat(np.array(parts, np.int8), sizes)
    elif "split" in found:
        rows.part = _parts(found["split"], rows.kept)
    if "name" in found:
        rows.names, agreed = names.commonest(item, len(items), values.as_text(found["name"]))
        if agreed < 0.7 and reading.name_column is None:  # of the user, or of a review
            rows.names = None
            rows.notes.append(
                f"Column {called.pop('name')} varies within an item, so it is not taken as its "
                "name. --name-column overrules that."
            )
    return rows


def _roles(table: Table, reading: Reading, named: bool, split: bool) -> dict[str, int]:
    asked = columns.asked(reading)
    if named:
        asked.pop("name", None)
    found = columns.by_option(table.label, table.names, asked)
    if table.unnamed:
        found = columns.by_position(table.label, table.unnamed, len(table.names), found)
        order = sorted(found, key=found.__getitem__)
        if not {"user", "item"} <= asked.keys():
            listing = ", ".join(order).replace("rating", "weight or rating")
            table.notes.append(f"There is no header; read as {listing}.")
    else:
        needs = {"time": reading.by_time, "rating": reading.min_rating is not None}
        needed = ["user", "item", *(role for role in needs if needs[role])]
        known = columns.by_name(table.label, table.names, found, needed)
        found = columns.by_elimination(table.label, table.names, known)
        for role in [role for role in found if role not in known]:
            table.notes.append(f"Took column {table.called(found[role])} as the {role}.")
    if found["user"] == found["item"]:
        summary = f"Column {table.called(found['user'])} cannot be both the user and the item."
        raise error("bad-option", summary, "Check --user-column and --item-column.")
    unused = {
        "name": named,
        "split": split or reading.split not in ("auto", "given"),
        "label": "rating" in asked,
        "quantity": "rating" in asked,
    }
    return {role: found[role] for role in columns.ROLES if role in found and not unused.get(role)}


def _joined(
    name: str, pieces: list[pa.Array | pa.ChunkedArray], where: Callable[[int], str]
) -> values.Column:
    pieces = [values.chunked(piece) for piece in pieces]
    if len({piece.type for piece in pieces}) > 1:
        pieces = [values.as_text(values.Column(name, piece, where)) for piece in pieces]
    chunks = [chunk for piece in pieces for chunk in piece.chunks]
    return values.Column(name, pa.chunked_array(chunks, pieces[0].type), where)


def _drop_what_has_no_ids(rows: Interactions, called: dict[str, str]) -> None:
    no_user, no_item = rows.user < 0, rows.item < 0
    rows.kept &= ~(no_user & no_item)
    rows.rows = int(np.count_nonzero(rows.kept))
    rows.drop(no_user, f"with no user in column {called['user']}")
    rows.drop(no_item, f"with no item in column {called['item']}")
    user, item = called["user"], called["item"]
    if not user.isdecimal() and user in rows.users and item in rows.items:
        header = (rows.user == rows.users.index(user)) & (rows.item == rows.items.index(item))
        rows.drop(header, "repeating the header")
    if rows.kept.any():
        last = len(rows.kept) - 1 - int(np.argmax(rows.kept[::-1]))
        for codes, ids in ((rows.user, rows.users), (rows.item, rows.items)):
            if ids[codes[last]].lower().rstrip(":") in _TOTALS:
                total = codes == codes[last]
                rows.drop(total & (np.count_nonzero(total) == 1), "of totals")


def _add_times(rows: Interactions, column: values.Column, reading: Reading) -> None:
    """Times that cannot be read stop only a split that needs them."""
    if not rows.kept.all():  # a dropped row may hold anything
        column = replace(column, cells=pc.if_else(pa.array(rows.kept), column.cells, None))
    try:
        time = dates.times(column, reading.dates, reading.decimal)
    except NbkitError as failure:
        if reading.by_time:
            raise
        rows.notes.append(f"Read no times. {failure.finding.summary} {failure.finding.remedy}")
        return
    known = np.isfinite(time)
    if reading.by_time or known.any():
        rows.time = np.where(known, time, np.nan)


def _apply_measures(
    rows: Interactions, found: dict[str, values.Column], reading: Reading, separator: str | None
) -> None:
    measures = [role for role in _MEASURES if role in found]
    for role in measures:
        column = found[role]
        least = reading.min_rating if role == measures[0] else None
        if least is not None and not rows.kept.all():  # a dropped row may hold anything
            column = replace(column, cells=pc.if_else(pa.array(rows.kept), column.cells, None))
        # Semicolons come from the countries that write 1.234,5.
        numbers = values.numbers(column, reading.decimal, least is not None, separator == ";")
        rows.measure(f"column {column.name}", role, numbers, least)


def _parts(column: values.Column, kept: NDArray[np.bool_]) -> NDArray[np.int8]:
    codes, distinct = values.encoded(values.as_text(column))
    words = [word.strip().lower() for word in distinct.to_pylist()]
    parts = np.array([_PARTS.get(word, -1) for word in words], np.int8)[codes]
    if (unknown := kept & (parts < 0)).any():
        remedy = "Correct it, or give --split random to ignore that column."
        raise column.fault(int(unknown.argmax()), "is not train, valid or test", remedy)
    return parts
