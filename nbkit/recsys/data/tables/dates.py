"""A column's cells as times. One order of day, month and year must suit the whole column."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbkit.display.message import joined, message, option
from nbkit.errors import NbkitError
from nbkit.recsys.data.tables.values import MISSING, Column, Encoded, as_text, encoded, numbers

# Days are matched once their parts stand between single blanks, with "March" as "m3".
_DAYS = ("%Y %m %d", "%Y%m%d", "%Y m%m %d", "%d m%m %Y", "%d m%m %y", "m%m %d %Y", "m%m %d %y")
_DAYS_BY_ORDER = {
    "year-first": ("%y %m %d", *_DAYS),
    "day-first": ("%d %m %Y", "%d %m %y", *_DAYS),
    "month-first": ("%m %d %Y", "%m %d %y", *_DAYS),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FILLER = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|st|nd|rd|th|at|年|月|日"
_CLOCKS = [
    clock + zone
    for clock in ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S%p", "%H:%M%p")
    for zone in ("", "%z")
]
_CLOCK = (
    r"(?i)(?:(?P<chinese>[上下]午)\s*)?(?P<time>\d\d?:\d\d(?::\d\d)?)(?:[.,](?P<fraction>\d+))?"
    r"(?:\s*(?P<half>[ap]m))?(?:\s*(?:z|utc|gmt))?(?:\s*(?P<zone>[-+]\d\d(?::?\d\d)?))?"
)
_ANOTHER = message("Give another column with {}.", option("time_column"))


def times(column: Column, order: str, decimal: str) -> NDArray[np.float64]:
    """Seconds since 1970 for dates, and plain numbers as they are. NaN is no time."""
    cells = column.cells
    if pa.types.is_temporal(cells.type):
        try:
            return _seconds(cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise column.fault(0, "is not a date", _ANOTHER) from None
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return numbers(column, decimal, strict=True)
    with suppress(pa.ArrowInvalid):  # timestamps, the usual case, need no cleaning
        (cells := as_text(column))[:100].cast(pa.int64())
        return np.asarray(cells.cast(pa.int64()), np.float64)
    cells = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))
    known = pc.if_else(missing, None, cells)
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            known[:100].cast(kind)  # a cast that fails is slow
            cast = known.cast(kind)
        except pa.ArrowInvalid:
            continue
        return np.asarray(cast) if kind == pa.float64() else _seconds(cast)
    if pc.all(pc.match_substring_regex(known, r"^\d+(,\d+)?$")).as_py():
        return numbers(column, ",", strict=True)
    return _spelled(column, known.fill_null(""), order)


def has_any(column: Column) -> bool:
    """Whether some of the first cells are dates or timestamps, whatever is wrong with the rest."""
    first = column.cells.drop_null()[:20]
    for row, order in product(range(len(first)), _DAYS_BY_ORDER):
        with suppress(NbkitError):
            if np.isfinite(times(replace(column, cells=first[row : row + 1]), order, "auto")).all():
                return True
    return False


def _seconds(stamps: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(stamps.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e6)


def _spelled(column: Column, cells: pa.ChunkedArray, order: str) -> NDArray[np.float64]:
    """Days are few even where the moments are many, so each is parsed once in each order."""
    (day_codes, days), (clock_codes, clocks) = _days_and_clocks(cells)
    orders = list(_DAYS_BY_ORDER) if order == "auto" else [order]
    readings = {name: _days(days.to_pylist(), _DAYS_BY_ORDER[name]) for name in orders}
    best = min(readings.values(), key=lambda read: np.isinf(read).sum())
    moments: NDArray[np.float64] = best[day_codes] + _clocks(clocks)[clock_codes]
    if np.isinf(moments).any():
        cause = "is not a date" + (" like the others" if order == "auto" else f", {order}")
        remedy = message(
            "Correct it, or check {} and {}. 2024-01-31 is always read.",
            option("dates"),
            option("time_column"),
        )
        raise column.fault(np.isinf(moments).argmax(), cause, remedy)
    possible = {name: read for name, read in readings.items() if not np.isinf(read).any()}
    differ = np.any([np.abs(read - best) > 0 for read in possible.values()], axis=0)
    if differ.any():
        raise column.fault(
            np.argmax(differ[day_codes]),
            f"could be {' or '.join(possible)}",
            message("Give {}.", joined(" or ", (option("dates", name) for name in possible))),
            "ambiguous-data",
        )
    return moments


def _days_and_clocks(cells: pa.ChunkedArray) -> tuple[Encoded, Encoded]:
    """Cutting at the first blank, where that is right, is several times as fast as the pattern."""
    halves = pc.split_pattern(pc.binary_join_element_wise(cells, "", " "), " ", max_splits=1)
    days, clocks = (encoded(pc.list_element(halves, n)) for n in (0, 1))
    only_clocks = pc.all(pc.match_substring_regex(clocks[1], f"^({_CLOCK})? *$")).as_py()
    if only_clocks and not pc.any(pc.match_substring(days[1], ":")).as_py():
        return days, clocks
    days = encoded(pc.replace_substring_regex(cells, _CLOCK, " ", max_replacements=1))
    return days, encoded(cells)


def _days(texts: list[str], formats: tuple[str, ...]) -> NDArray[np.float64]:
    """NaN for a blank, and infinity from the first text on that fits no format.

    Python's strptime, because Arrow's takes 30 February for a day in March.
    """
    seconds = np.full(len(texts), np.inf)
    for n, text in enumerate(texts):
        words = re.findall(r"[0-9]+|[^\W0-9]+", unicodedata.normalize("NFKC", text).lower())
        plain = " ".join(
            f"m{_MONTHS.index(word[:3]) + 1}" if word[:3] in _MONTHS else word
            for word in words
            if not re.fullmatch(_FILLER, word)
        )
        for form in formats:
            with suppress(ValueError):
                seconds[n] = datetime.strptime(plain, form).replace(tzinfo=timezone.utc).timestamp()
                break
        else:
            if text:
                break
            seconds[n] = np.nan
    return seconds


def _clocks(cells: pa.Array) -> NDArray[np.float64]:
    """Seconds since midnight in UTC: 0 for a cell with no clock, and infinity for a bad one."""
    found = pc.extract_regex(cells, _CLOCK)
    chinese, time, fraction, half, zone = (part.fill_null("") for part in found.flatten())
    chinese = pc.replace_substring(pc.replace_substring(chinese, "上午", "am"), "下午", "pm")
    midnight = pc.starts_with(time, "24:")
    time = pc.replace_substring_regex(pc.if_else(found.is_null(), "0:00", time), "^24:", "0:")
    day = pc.if_else(midnight, "1970-01-02 ", "1970-01-01 ")
    texts = pc.binary_join_element_wise(day, time, chinese, half, zone, "")
    codes, texts = encoded(pa.chunked_array([texts]))
    parsed = (pc.strptime(texts, f"%Y-%m-%d {form}", "s", error_is_null=True) for form in _CLOCKS)
    whole = pc.coalesce(*(stamps.cast(pa.int64()) for stamps in parsed)).cast(pa.float64())
    fraction = pc.binary_join_element_wise("0.", fraction, "0", "").cast(pa.float64())
    return np.asarray(whole.fill_null(np.inf).to_numpy()[codes] + fraction.to_numpy())
