"""The options that say how data is read and split. This module needs no numpy."""

from __future__ import annotations

import difflib
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from nbkit.errors import NbkitError, error

CHOICES = {
    "split": ("auto", "random", "last", "time", "given", "none"),
    "layout": ("auto", "table", "lists"),
    "dates": ("auto", "day-first", "month-first", "year-first"),
    "decimal": ("auto", ".", ","),
}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Reading:
    """None and "auto" leave a choice to the reader. A column is a name, or a number from 1."""

    user_column: str | int | None = None
    item_column: str | int | None = None
    rating_column: str | int | None = None
    time_column: str | int | None = None
    name_column: str | int | None = None
    split_column: str | int | None = None
    event_column: str | int | None = None
    names: Any = None
    encoding: str | None = None
    separator: str | None = None
    item_separator: str | None = None
    header_line: int | None = None
    skip_lines: int = 0
    sheet: str | None = None
    layout: str = "auto"
    dates: str = "auto"
    decimal: str = "auto"
    events: Sequence[str] | None = None  # or one text, with commas
    min_rating: float | None = None
    core: int = 1
    split: str = "auto"
    test_share: float = 0.2
    validation_share: float = 0.1
    split_seed: int = 2020

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Reading:
        known = [field.name for field in fields(cls)]
        for name in keywords.keys() - set(known):
            near = difflib.get_close_matches(name, known, 1, 0.4)
            remedy = f"Did you mean {near[0]}?" if near else f"The options: {', '.join(known)}."
            raise error("bad-option", f"There is no reading option {name!r}.", remedy)
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, allowed in CHOICES.items():
            if getattr(self, name) not in allowed:
                raise self._bad(name, f"one of {', '.join(map(repr, allowed))}")
        for name, least in (("core", 1), ("split_seed", 0), ("header_line", 0), ("skip_lines", 0)):
            value = getattr(self, name)
            whole = isinstance(value, Integral) and least <= int(value) < 2**32
            if not whole and (name, value) != ("header_line", None):
                raise self._bad(name, f"an integer from {least} to {2**32 - 1:,}")
        for name in ("test_share", "validation_share"):
            if not isinstance(getattr(self, name), Real) or not 0 <= getattr(self, name) < 1:
                raise self._bad(name, "at least 0 and below 1, as in 0.2")
        if self.test_share + self.validation_share >= 1:
            raise self._bad("test_share", "below 1 together with validation_share")
        threshold: Any = self.min_rating
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise self._bad("min_rating", "a number")
        for name in ("separator", "item_separator"):
            if (given := getattr(self, name)) is not None:
                mark = _SEPARATORS.get(str(given), str(given))
                if not mark or set(mark) & set('"\r\n\0'):
                    raise self._bad(name, "the text between two fields, as in ; or tab")
                object.__setattr__(self, name, mark)
        if self.events is not None:
            several = isinstance(self.events, Iterable) and not isinstance(self.events, str)
            events = self.events if several else str(self.events).split(",")
            object.__setattr__(self, "events", [str(event).strip() for event in events])
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, TypeError, ValueError):
                raise self._bad("encoding", "the name of one, as in utf-8, gbk or cp1252") from None

    @property
    def by_time(self) -> bool:
        """Whether the split needs a time for every row."""
        return self.split in ("last", "time")

    def given(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return [
            field.name
            for field, value in values
            if (value is not None if field.default is None else value != field.default)
        ]

    def _bad(self, name: str, wanted: str) -> NbkitError:
        summary = f"{name} cannot be {getattr(self, name)!r}."
        return error("bad-option", summary, f"It must be {wanted}.")


KEYWORDS = {field.name: CHOICES.get(field.name, ()) for field in fields(Reading)}
