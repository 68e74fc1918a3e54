"""A column's cells as times. One order of day, month and year must suit the whole column."""

from __future__ import annotations

import re
import unicodedata
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbkit.recsys.data.readers.values import MISSING, Column, as_text, encoded, numbers

_ORDERS = {"year-first": "ymd", "day-first": "dmy", "month-first": "mdy"}
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_CLOCK = (
    r"(?i)(?:[上下]午\s*)?\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
    r"(?:\s*[ap]m)?(?:\s*(?:z|utc|gmt))?(?:\s*[-+]\d\d(?::?\d\d)?)?"
)
_FILLER = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|st|nd|rd|th|at|年|月|日"


def times(column: Column, order: str, decimal: str) -> Any:
    """Seconds since 1970 for dates, and plain numbers as they are. NaN is no time."""
    cells = column.cells
    if pa.types.is_temporal(cells.type):
        try:
            return _seconds(cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), False))
        except pa.ArrowException:
            raise column.fault(0, "is not a date", "Give another with --time-column.") from None
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return numbers(column, decimal, strict=True)
    cells = pc.utf8_trim_whitespace(as_text(column))
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))
    known = pc.if_else(missing, None, cells)
    for kind in (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            known[:100].cast(kind)  # a cast that fails is slow
            cast = known.cast(kind)
        except pa.ArrowInvalid:
            continue
        return cast.to_numpy() if kind == pa.float64() else _seconds(cast)
    if pc.all(pc.match_substring_regex(known, r"^\d+(,\d+)?$")).as_py():
        return numbers(column, ",", strict=True)
    return _spelled(column, known.fill_null(""), order)


def _seconds(stamps: Any) -> Any:
    return stamps.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy() / 1e6


def _spelled(column: Column, cells: Any, order: str) -> Any:
    """Days and clock times are few even where their combinations are many."""
    day_codes, days = encoded(pc.replace_substring_regex(cells, _CLOCK, " ", max_replacements=1))
    found = pc.struct_field(pc.extract_regex(cells, f"(?P<clock>{_CLOCK})"), [0])
    clock_codes, clocks = encoded(found.fill_null(""))
    orders = list(_ORDERS) if order == "auto" else [order]
    readings = {name: [_day(text, _ORDERS[name]) for text in days.to_pylist()] for name in orders}
    best = min(readings.values(), key=lambda values: values.count(None))
    seconds = [_clock(text) for text in clocks.to_pylist()]
    for values, codes in ((best, day_codes), (seconds, clock_codes)):
        if None in values:
            cause = "is not a date" + (" like the others" if order == "auto" else f", {order}")
            remedy = "Correct it, or check --dates and --time-column. 2024-01-31 is always read."
            raise column.fault(np.argmax(codes == values.index(None)), cause, remedy)
    possible = {name: np.array(read, float) for name, read in readings.items() if None not in read}
    start = np.array(best, float)
    differ = np.any([np.abs(read - start) > 0 for read in possible.values()], axis=0)
    if differ.any():
        raise column.fault(
            np.argmax(differ[day_codes]),
            f"could be {' or '.join(possible)}",
            f"Give {' or '.join(f'--dates {name}' for name in possible)}.",
            "ambiguous-data",
        )
    return start[day_codes] + np.array(seconds, float)[clock_codes]


def _day(text: str, order: str) -> float | None:
    if not text:
        return np.nan
    words = re.findall(r"[0-9]+|[^\W0-9]+", unicodedata.normalize("NFKC", text).lower())
    words = [word for word in words if not re.fullmatch(_FILLER, word)]
    if len(words) == 1 and len(digits := words[0]) == 8:
        words = [digits[:4], digits[4:6], digits[6:]]
    if len(words) != 3:
        return None
    if len(words[0]) == 4 and words[0].isdecimal():
        order = "ymd"
    elif words[0][:3] in _MONTHS:
        order = "mdy"
    elif words[1][:3] in _MONTHS:
        order = "dmy"
    year, month, day = (words[order.index(part)] for part in "ymd")
    try:
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = {2: 2000 if year < "69" else 1900, 4: 0}[len(year)]  # as POSIX has it
        return (date(century + int(year), number, int(day)) - date(1970, 1, 1)).days * 86400.0
    except (KeyError, ValueError, OverflowError):
        return None


def _clock(text: str) -> float | None:
    text = text.lower()
    found = re.search(r"(\d+):(\d+)(?::([\d.,]+))?[^-+]*(?:([-+])(\d\d):?(\d\d)?)?", text)
    if not found:
        return 0.0
    hour, minute, second = int(found[1]), int(found[2]), float((found[3] or "0").replace(",", "."))
    if hour > 24 or minute > 59 or second >= 61:
        return None
    if half := re.search("[ap]m|[上下]午", text):
        hour = hour % 12 + 12 * (half[0] in ("pm", "下午"))
    zone = int(f"{found[4]}1") * (int(found[5]) * 60 + int(found[6] or 0)) if found[4] else 0
    return (hour * 60 + minute - zone) * 60 + second
