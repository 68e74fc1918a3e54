"""Which column of a table plays which role: by option, then by name, or else by position."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns
from nbkit.recsys.data.readers.table import Table
from nbkit.recsys.data.tables import list_cells
from nbkit.recsys.data.tables.values import MISSING

_DAY = r"\d{1,4}[-/.]\d\d?[-/.]\d\d.*"
_SPELLED_DAY = r"(\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, |\d{4}年\d\d?月)\d.*"
_NUMBER = r"[-+]?[\d.,\uff0e]+([eE][-+]?\d+)?"
_EVENTS = (
    "(?i)pv|view|click|play|fav|like|cart|add_?to_?cart|remove_from_cart|buy|purchase|transaction"
)
_BOTH = message("{} and {}", option("user_column"), option("item_column"))


def choose(table: Table, reading: Reading, named: bool, split: bool) -> dict[str, int]:
    """If `named`, item names come from elsewhere, and if `split`, so does the split."""
    asked = columns.asked(reading)
    if named:
        asked.pop("name", None)
    found = columns.by_option(table.label, table.names, asked)
    found = _by_position(table, found) if table.unnamed else _by_header(table, found, reading)
    if found["user"] == found["item"]:
        summary = f"Column {table.called(found['user'])} cannot be both the user and the item."
        raise error("bad-option", summary, message("Check {}.", _BOTH))
    if reading.events is not None and "event" not in found:
        summary = message(
            "{} needs a column of event types, and none was found in {}.",
            option("events"),
            table.label,
        )
        raise error("bad-option", summary, message("Name it with {}.", option("event_column")))
    unused = {
        "name": named,
        "split": split or reading.split not in ("auto", "given"),
        "label": "rating" in asked,
        "quantity": "rating" in asked,
    }
    return {role: found[role] for role in columns.ROLES if role in found and not unused.get(role)}


def _by_header(table: Table, asked: dict[str, int], reading: Reading) -> dict[str, int]:
    needs = {"time": reading.by_time, "rating": reading.min_rating is not None}
    needed = ["user", "item", *(role for role in needs if needs[role])]
    found = columns.by_name(table.label, table.names, asked, needed)
    free = [n for n, name in enumerate(table.names) if n not in found.values() and name.strip()]

    # The names of the user and the item may say nothing, if no other column can be meant.
    missing = [role for role in ("user", "item") if role not in found]
    if missing == ["item"] and "name" in found and not free:
        free = [found["name"]]
    if missing and len(free) != len(missing):
        summary = f"{table.label} has no column known as the {' or the '.join(missing)}."
        keys = [table.called(n) for n in free if table.called(n).lower().endswith("id")]
        join = " If that column is in another table, first join the two tables into one file"
        join += f", as on {keys[0]}." if keys else "."
        raise columns.which(summary, missing, table.names, join if len(missing) == 1 else "")
    for role, column in zip(missing, free):
        found[role] = column
        table.notes.append(f"Took column {table.called(column)} as the {role}.")

    events = [n for n in free[len(missing) :] if columns.names_events(table.names[n])]
    return {"event": events[0], **found} if events else found


def _by_position(table: Table, asked: dict[str, int]) -> dict[str, int]:
    """With no header: the user, the item, and then perhaps a time, an event and a rating."""
    found, width, sample = dict(asked), len(table.names), table.unnamed
    cells = [[row[n].strip() for row in sample if len(row) > n] for n in range(width)]

    def holds(column: int, pattern: str) -> bool:
        filled = [cell for cell in cells[column] if cell.lower() not in MISSING]
        return bool(filled) and all(re.fullmatch(pattern, cell) for cell in filled)

    def free(pattern: str | None = None) -> list[int]:
        unused = (n for n in range(width) if n not in found.values() and any(cells[n]))
        return [n for n in unused if pattern is None or holds(n, pattern)]

    if "item" not in found:
        _refuse_numbered_lists(table, cells)
    for role in ("user", "item"):
        if role not in found:
            if not free() or width > 6 or holds(free()[0], _DAY):
                summary = f"{table.label} has no header, and may not begin with a user and an item."
                raise columns.which(summary, ["user", "item"], sample[0])
            found[role] = free()[0]
    for role, pattern in (
        ("time", rf"\d{{9,13}}(\.\d*)?|{_DAY}|{_SPELLED_DAY}"),
        ("event", _EVENTS),
    ):
        if role not in found and free(pattern):
            found[role] = free(pattern)[0]
    # Large integers beside events are a category's IDs. Elsewhere they are often play counts.
    numbers = [n for n in free(_NUMBER) if "event" not in found or holds(n, r".{1,3}|.*[.,].*")]
    if numbers:
        found.setdefault("rating", numbers[0])

    if not {"user", "item"} <= asked.keys():
        roles = {column: role for role, column in found.items()}
        order = ", ".join(roles.get(n, "unused") for n in range(max(roles) + 1))
        note = f"There is no header; read as {order.replace('rating', 'weight or rating')}."
        if asked.keys().isdisjoint(("user", "item")):
            note += message(
                " If the item comes first, give {} and {}.",
                option("user_column", found["item"] + 1),
                option("item_column", found["user"] + 1),
            )
        table.notes.append(note)
    return found


def _refuse_numbered_lists(table: Table, cells: Sequence[Sequence[str]]) -> None:
    """Rows that are numbered 1, 2, 3 and hold lists are sessions, whose user is further right."""
    if len(cells[0]) < 3 or list(cells[0]) != [str(n + 1) for n in range(len(cells[0]))]:
        return
    for n, column in enumerate(cells[2:], 3):
        if mark := list_cells.separator_in(column):
            raise error(
                "ambiguous-data",
                f"{table.label} has no header, its rows are numbered, and column {n} holds lists.",
                message(
                    "Give {}, each a number from 1. If the lists are the items, give {} and {}.",
                    _BOTH,
                    option("item_column", n),
                    list_cells.splitting_at(mark),
                ),
                columns=columns.listed(table.unnamed[0]),
            )
