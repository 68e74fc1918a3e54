"""The rows of a table that are not interactions: no ID, another kind of event, a low rating."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import error
from nbkit.recsys.data.interactions import Interactions
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers.limits import quoted
from nbkit.recsys.data.tables import values

MOST_EVENT_TYPES = 20  # a column with more holds something else
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "合计", "总计")
_MEASURES = ("rating", "label", "quantity")  # the threshold goes by the first that there is


def drop_what_has_no_ids(rows: Interactions, called: dict[str, str]) -> None:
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


def keep_events(rows: Interactions, column: values.Column, wanted: Sequence[str] | None) -> None:
    """Keep the `wanted` types of event, or say that all of them count."""
    codes, distinct = values.encoded(values.as_text(column))
    types = [text.strip().casefold() for text in distinct.to_pylist()]
    counts: Counter[str] = Counter()
    for name, count in zip(types, np.bincount(codes[rows.kept], minlength=len(types)).tolist()):
        counts[name] += count
    found = (+counts).most_common()
    listing = ", ".join(f"{count:,} {quoted(name)}" for name, count in found[:MOST_EVENT_TYPES])
    if wanted is None:
        if 1 < len(found) <= MOST_EVENT_TYPES:
            rows.notes.append(
                f"Every type of event in column {column.name} counts alike: {listing}. "
                + message("{} keeps only the types that it names.", option("events"))
            )
        return
    wanted = [name.casefold() for name in wanted]
    if unknown := [name for name in wanted if name not in types]:
        summary = f"Column {column.name} has no event {quoted(unknown[0])}."
        remedy = message("Check {} and {}.", option("events"), option("event_column"))
        raise error("bad-option", summary, remedy, found=listing)
    rows.drop(~np.isin(types, wanted)[codes], f"with another event in column {column.name}")


def apply_measures(
    rows: Interactions, found: dict[str, values.Column], reading: Reading, separator: str | None
) -> None:
    measures = [role for role in _MEASURES if role in found]
    for role in measures:
        least = reading.min_rating if role == measures[0] else None
        column = found[role] if least is None else found[role].only(rows.kept)
        # Semicolons come from the countries that write 1.234,5.
        numbers = values.numbers(column, reading.decimal, least is not None, separator == ";")
        if role == "rating" and least is not None and np.fmax.reduce(numbers, initial=0) > 1:
            _drop_rerated(rows, numbers >= least, numbers < least)
        rows.measure(f"column {column.name}", role, numbers, least)


def _drop_rerated(rows: Interactions, high: NDArray[np.bool_], low: NDArray[np.bool_]) -> None:
    """Of a pair that is rated on both sides of the threshold, the latest rating counts."""
    high, low = high & rows.kept, low & rows.kept
    high_keys, low_keys = rows.pair_keys(high), rows.pair_keys(low)
    both = np.sort(high_keys)
    both = np.unique(both[_among(both, np.sort(low_keys))])
    if not len(both):
        return
    if rows.time is None:
        rows.notes.append(
            f"Kept {plural(len(both), 'interaction')} rated both above and below the threshold. "
            + message("With {} the latest rating counts.", option("time_column"))
        )
        return
    latest = np.full((2, len(both)), -np.inf)
    for side, which, keys in zip(latest, (high, low), (high_keys, low_keys)):
        twice = _among(keys, both)
        np.fmax.at(side, np.searchsorted(both, keys[twice]), rows.time[which][twice])
    lowered = np.zeros_like(high)
    lowered[high] = _among(high_keys, both[latest[1] > latest[0]])
    rows.drop(lowered, "whose user later rated the item below the threshold")


def _among(keys: NDArray[np.int64], ordered: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Several times as fast as np.isin, which sorts both again."""
    return np.asarray(np.append(ordered, -1)[np.searchsorted(ordered, keys)] == keys)
