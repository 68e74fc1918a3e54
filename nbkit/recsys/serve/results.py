"""The lists that a model answers with, and the way from an id to its row."""

from __future__ import annotations

import difflib
import heapq
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from nbkit.display.report import Report, Shown, Table
from nbkit.errors import NbkitError, error

COMPARED = 20_000  # ids that are compared in full with an unknown one
_HEADINGS = {"popular": "users", "similar": "cosine", "reasons": "adds"}


class Recommendation(NamedTuple):
    item: str
    name: str
    score: float  # orders one list; it is no rating and no probability


class Recommendations(Shown, list[Recommendation]):
    """A list, best first, that a notebook shows as a table."""

    def __init__(
        self, entries: Iterable[Recommendation] = (), kind: str = "personal", title: str = ""
    ) -> None:
        super().__init__(entries)
        self.kind, self.title = kind, title

    def report(self) -> Report:
        largest = max((abs(entry.score) for entry in self), default=0)
        digits = 2 - math.floor(math.log10(largest)) if 1e-6 < largest < 1 else 2
        if self.kind == "popular":
            digits = 0
        rows = [("rank", "item", "name", _HEADINGS.get(self.kind, "score"))]
        for rank, (item, name, score) in enumerate(self, 1):
            rows.append((str(rank), item, name, f"{score:.{digits}f}"))
        named = any(entry.name != entry.item for entry in self)
        header, *body = (row if named else (*row[:2], row[3]) for row in rows)
        return Report(Table(self.title, body, header))


class Ids:
    """The users' ids or the items', with their names if they have any."""

    def __init__(self, noun: str, where: str, ids: Sequence[str], names: Sequence[str]) -> None:
        self._noun, self._where, self._ids, self._names = noun, where, ids, names

    def row(self, wanted: object) -> int:
        row = self._rows.get(str(wanted))
        if row is None:
            raise self._unknown(str(wanted))
        return row

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self._ids)}

    def _unknown(self, wanted: str) -> NbkitError:
        near = [self._described(row) for row in self._near(wanted)]
        remedy = (
            f"Did you mean {' or '.join(near)}?"
            if near
            else f"Give an id as the data spells it, such as {self._ids[0]!r}."
        )
        if self._noun == "user":
            remedy += "\nSomeone new is served by a basket of items, or by the popular items."
        return error(
            f"unknown-{self._noun}",
            f"There is no {self._noun} {wanted!r} in {self._where}.",
            remedy,
        )

    def _described(self, row: int) -> str:
        text, name = self._ids[row], self._names[row]
        return repr(text) if name == text else f"{text!r} ({name!r})"

    def _near(self, wanted: str) -> list[int]:
        """The same id spelt otherwise; failing that, a name that holds it; or else a typo."""
        plain = _plain(wanted)
        found = [row for row, text in enumerate(self._ids) if _plain(text) == plain]
        if not found and plain and self._names is not self._ids:
            found = [row for row, name in enumerate(self._names) if plain in name.casefold()]
            found.sort(key=lambda row: len(self._names[row]))
        if found:
            return found[:3]
        pairs = set(zip(wanted, wanted[1:]))
        likely = heapq.nlargest(
            COMPARED, self._ids, key=lambda text: len(pairs.intersection(zip(text, text[1:])))
        )
        return [self._rows[text] for text in difflib.get_close_matches(wanted, likely)]


def _plain(text: str) -> str:
    """Without what spreadsheets and people add to an id or drop from it."""
    return text.strip().casefold().removeprefix("'").removesuffix(".0").lstrip("0")
