"""The items' names, from a column beside the interactions or from a second table."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, limits, values
from nbkit.recsys.data.readers.table import Table


def commonest(
    items: NDArray[np.int32], count: int, cells: pa.ChunkedArray
) -> tuple[list[str], float]:
    """Each item's commonest name or "", and the share of named rows that agree with it."""
    codes, texts = values.ids(cells)
    named = (codes >= 0) & (items >= 0)
    if not named.any():
        return [""] * count, 1.0
    pairs, counts = np.unique(
        items[named].astype(np.int64) * len(texts) + codes[named], return_counts=True
    )
    item, text = np.divmod(pairs, len(texts))
    order = np.lexsort((-counts, item))
    best = order[np.r_[True, np.diff(item[order]) > 0]]
    names = np.full(count, "", object)
    names[item[best]] = [" ".join(name.split()) for name in texts.take(text[best]).to_pylist()]
    return names.tolist(), counts[best].sum() / counts.sum()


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
            "Give the second with --name-column.",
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
            "Its IDs must be typed as those of the interactions are. Check --names.",
            items=columns.listed(items[:3]),
            found=", ".join(map(limits.quoted, distinct[:3].to_pylist())) or "nothing",
        )
    return commonest(np.append(known, -1)[codes], len(items), cells)[0]
