"""The items' names, from a column beside the interactions or from a second table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, limits
from nbkit.recsys.data.readers.table import Table
from nbkit.recsys.data.tables import values

SAMPLED_ROWS = 20_000
LEAST_AGREEMENT = 0.7


def commonest(items: NDArray[np.int32], count: int, cells: pa.ChunkedArray) -> list[str]:
    """Each item's commonest name, or ""."""
    codes, texts = values.ids(cells)
    named = (codes >= 0) & (items >= 0)
    if not named.any():
        return [""] * count
    pairs, counts = np.unique(
        items[named].astype(np.int64) * len(texts) + codes[named], return_counts=True
    )
    item, text = np.divmod(pairs, len(texts))
    order = np.lexsort((-counts, item))
    best = order[np.r_[True, np.diff(item[order]) > 0]]
    names = np.full(count, "", object)
    names[item[best]] = [" ".join(name.split()) for name in texts.take(text[best]).to_pylist()]
    return list(names)


def from_column(rows: Interactions, column: values.Column, asked: bool) -> None:
    """Take the names beside the interactions, unless they are not the items' own."""
    cells = values.as_text(column)
    if not asked and not columns.names_only_items(column.name):
        at = np.flatnonzero(rows.kept)[:SAMPLED_ROWS]
        sample = zip(rows.user[at].tolist(), rows.item[at].tolist(), cells.take(at).to_pylist())
        named = {(user, item, name.strip()) for user, item, name in sample if name.strip()}
        by_item = _agreement((item, name) for _, item, name in named)
        by_user = _agreement((user, name) for user, _, name in named)
        if (1 - (by_user or 0) if by_item is None else by_item) < LEAST_AGREEMENT:
            cause = "goes with the user" if by_item is None else "varies within an item"
            rows.notes.append(
                f"Column {column.name} {cause}, so it is not taken as the item's name. "
                + message("{} overrules that.", option("name_column", column.name))
            )
            del rows.read_as["columns"]["name"]
            return
        if by_item is None and named and rows.read_as["columns"]["item"] != column.name:
            rows.notes.append(
                message(
                    "Took column {} as the item's name; {} gives others.",
                    column.name,
                    option("names"),
                )
            )
    rows.names = commonest(rows.item, len(rows.items), cells)


def _agreement(named: Iterable[tuple[int, str]]) -> float | None:
    """The share of an owner's further rows that have its commonest name; None if none has any."""
    counts = Counter(named)
    most = {owner: count for (owner, _), count in reversed(counts.most_common())}
    further = sum(counts.values()) - len(most)
    return (sum(most.values()) - len(most)) / further if further else None


def from_table(table: Table, items: list[str], item_column: str, reading: Reading) -> list[str]:
    """The IDs are in the column called `item_column`, or else in the likeliest."""
    asked = {} if reading.name_column is None else {"name": reading.name_column}
    found = columns.by_option(table.label, table.names, asked)
    for key in (item_column, "id"):
        matches = [n for n, name in enumerate(table.names) if name.strip().lower() == key.lower()]
        if matches and key:
            found.setdefault("item", matches[0])
    found = columns.by_name(table.label, table.names, found, ("name",))
    free = [n for n, name in enumerate(table.names) if n not in found.values()]
    free = [n for n in free if table.unnamed or table.names[n].strip()]
    missing = [role for role in ("item", "name") if role not in found]
    # Only a table that was asked for may have a name column that is not called so.
    guessable = table.unnamed or (reading.names is not None and len(free) == len(missing))
    if len(free) < len(missing) or ("name" in missing and not guessable):
        raise error(
            "ambiguous-data",
            f"{table.label} has no columns known as the item and its name.",
            message("Give the second with {}.", option("name_column")),
            columns=columns.listed(table.names),
        )
    found.update(zip(missing, free))
    wanted = [found["item"], found["name"]]
    keys, cells = (
        values.as_text(values.Column(table.called(n), values.chunked(read), lambda _: table.label))
        for n, read in zip(wanted, table.read(wanted))
    )
    codes, distinct = values.ids(keys)
    known = pc.index_in(distinct, pa.array(items, pa.string())).fill_null(-1).to_numpy()
    if not (known >= 0).any():
        raise error(
            "no-data",
            f"Column {table.called(wanted[0])} of {table.label} has none of the items.",
            message("Its IDs must be spelt as in the interactions. Check {}.", option("names")),
            items=columns.listed(items[:3]),
            found=", ".join(map(limits.quoted, distinct[:3].to_pylist())) or "nothing",
        )
    return commonest(np.append(known, -1)[codes], len(items), cells)
