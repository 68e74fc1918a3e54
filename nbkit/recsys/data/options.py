"""The options that say how data is read and split. This module needs no numpy."""

from __future__ import annotations

import difflib
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from nbkit.errors import error
from nbkit.recsys.options import SWITCH, Kind, Options, integer, number, one_of, option

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _is_encoding(name: Any) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _events(given: Any) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(event).strip() for event in (given if several else str(given).split(","))]


TEXT = Kind("str", "text", lambda _: True, str)
COLUMN = replace(TEXT, annotation="str | int")
TABLE = Kind("str | PathLike | DataFrame | Mapping", "a table", lambda _: True, lambda table: table)
ENCODING = Kind("str", "the name of one, as in utf-8, gbk or cp1252", _is_encoding, str)
SEPARATOR = Kind(
    "str",
    "the text between two fields, as in ; or tab",
    lambda mark: mark != "" and set(str(mark)).isdisjoint('"\r\n\0'),
    lambda mark: _SEPARATORS.get(str(mark), str(mark)),
)
EVENTS = Kind("str | Sequence[str]", "event types", lambda _: True, _events)
COUNT = integer(0, 2**32 - 1)
RATING = Kind("float", "a number", lambda x: isinstance(x, Real) and math.isfinite(x), float)
SHARE = Kind(
    "float", "at least 0 and below 1, as in 0.2", lambda x: number(0).accepts(x) and x < 1, float
)


def _column(holds: str) -> Any:
    return option(None, COLUMN, f"the column that holds {holds}", "COLUMN")


@dataclass(frozen=True)
class Reading(Options):
    """None and "auto" leave a choice to the reader."""

    user_column: str | None = _column("user IDs: a name, or a number from 1")
    item_column: str | None = _column("item IDs")
    rating_column: str | None = _column("the ratings to filter by")
    time_column: str | None = _column("dates or timestamps")
    name_column: str | None = _column("item names, in the data or in the table of names")
    split_column: str | None = _column("train, valid or test")
    event_column: str | None = _column("event types, such as view or purchase")
    names: Any = option(None, TABLE, "a second table, of item IDs and their names", "FILE")  # noqa: RUF009
    encoding: str | None = option(
        None, ENCODING, "the text encoding, such as utf-8, gbk, big5 or cp1252", "NAME"
    )
    separator: str | None = option(
        None, SEPARATOR, "the delimiter between fields, such as ; or tab or space", "TEXT"
    )
    item_separator: str | None = option(
        None, SEPARATOR, "the delimiter between items, where a cell holds a list", "TEXT"
    )
    backslash_escapes: bool = option(
        False, SWITCH, 'a quote inside a field is written as \\", as MySQL exports it'
    )
    header_line: int | None = option(
        None, COUNT, "the line that names the columns; 0 for no header", "N"
    )
    skip_lines: int = option(0, COUNT, "ignore the first N lines", "N")
    sheet: str | None = option(None, TEXT, "the sheet to read from a workbook", "NAME")
    layout: str = option(
        "auto",
        one_of("auto", "table", "lists"),
        "table: one interaction a row; lists: a user and all their items",
    )
    dates: str = option(
        "auto",
        one_of("auto", "day-first", "month-first", "year-first"),
        "the order of day, month and year in a date such as 01/02/03",
    )
    decimal: str = option("auto", one_of("auto", ".", ","), "the decimal mark, . or ,", "MARK")
    events: Sequence[str] | None = option(
        None, EVENTS, "keep only these event types, as in cart,purchase", "TYPES"
    )
    min_rating: float | None = option(None, RATING, "drop the rows that are rated below X", "X")
    core: int = option(
        1,
        integer(1, 2**32 - 1),
        "k-core filter: keep users and items with K or more interactions",
        "K",
    )
    split: str = option(
        "auto",
        one_of("auto", "random", "last", "time", "given", "none"),
        "the train/test split; auto is the data's own, or else by time, or else random",
    )
    test_share: float = option(
        0.2, SHARE, "the fraction of the interactions held out for the test", "X"
    )
    validation_share: float = option(
        0.1, SHARE, "the fraction of the interactions held out for validation", "X"
    )
    split_seed: int = option(2020, COUNT, "the random seed of the split", "N")

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Reading:
        known = list(cls.declared())
        for name in keywords.keys() - set(known):
            near = difflib.get_close_matches(name, known, 1, 0.4)
            remedy = f"Did you mean {near[0]}?" if near else f"The options: {', '.join(known)}."
            raise error("bad-option", f"There is no reading option {name!r}.", remedy)
        return cls(**keywords)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_share + self.validation_share >= 1:
            summary = f"test_share cannot be {self.test_share!r}."
            raise error("bad-option", summary, "It must be below 1 together with validation_share.")

    @property
    def by_time(self) -> bool:
        """Whether the split needs a time for every row."""
        return self.split in ("last", "time")

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        values = (
            (name, getattr(self, name), each.default) for name, each in self.declared().items()
        )
        return [
            name
            for name, value, default in values
            if (value is not None if default is None else value != default)
        ]


KEYWORDS = {name: each.kind.choices for name, each in Reading.declared().items()}
