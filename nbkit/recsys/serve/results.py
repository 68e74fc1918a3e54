"""The lists that a model answers with, and the way from an ID to its row."""

from __future__ import annotations

import difflib
import heapq
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from nbkit.display.report import Report, Shown, Table, plural
from nbkit.errors import NbkitError, error
from nbkit.recsys.data.dataset import Dataset
from nbkit.recsys.data.readers.columns import ROUNDED_ID

COMPARED = 20_000  # ids that are compared in full with an unknown one
_HEADINGS = {"popular": "users", "similar": "cosine", "reasons": "adds"}


class Recommendation(NamedTuple):
    item: str
    name: str
    score: float  # orders one list; it is no rating and no probability


class Recommendations(Shown, list[Recommendation]):
    """A list, best first, that a notebook shows as a table."""

    def __init__(
        self,
        entries: Iterable[Recommendation] = (),
        kind: str = "personal",
        title: str = "",
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(entries)
        self.kind, self.title, self.notes = kind, title, list(notes)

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
        return Report(Table(self.title, body, header), *self.notes)


class Ids:
    """The users' IDs or the items', with their names if they have any."""

    def __init__(self, noun: str, where: str, ids: Sequence[str], names: Sequence[str]) -> None:
        self._noun, self._where, self._ids, self._names = noun, where, ids, names

    @classmethod
    def of_users(cls, data: Dataset) -> Ids:
        return cls("user", data.name, data.users, data.users)

    @classmethod
    def of_items(cls, data: Dataset) -> Ids:
        return cls("item", data.name, data.items, data.item_names)

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, wanted: object) -> bool:
        return str(wanted) in self._rows

    def row(self, wanted: object) -> int:
        if wanted not in self:
            raise self.unknown(str(wanted))
        return self._rows[str(wanted)]

    def rows(self, wanted: Iterable[object]) -> tuple[list[int], list[str]]:
        """The rows of the ids that are known, and the other ids, each once."""
        texts = dict.fromkeys(map(str, wanted))
        rows = sorted(self._rows[text] for text in texts if text in self._rows)
        return rows, [text for text in texts if text not in self._rows]

    def may_mean(self, cell: str) -> bool:
        return cell in self._rows or _plain(cell) in self._by_plain

    def meant_by(self, cell: str, where: str) -> str:
        """The ID that a cell stands for, though a spreadsheet made 17 or 17.0 of 0017."""
        if cell in self._rows or (cell := cell.strip()) in self._rows:
            return cell
        if re.match(ROUNDED_ID, cell):
            summary = f"{cell!r} in {where} is an ID that has been rounded as a number."
            raise error("malformed-data", summary, "Read or save the IDs as text.")
        matches = self._by_plain.get(_plain(cell), [])
        if len(matches) > 1:
            rivals = " or ".join(map(self._described, matches[:3]))
            summary = f"{cell!r} in {where} may be {self._noun} {rivals}."
            raise error("ambiguous-data", summary, "Spell it as the data does.")
        return self._ids[matches[0]] if matches else cell

    def unknown(self, wanted: str, rest: str = "") -> NbkitError:
        remedy = self._suggestion(self._near(wanted) or self._typos(wanted)) or self.example()
        if self._noun == "user":
            remedy += "\nSomeone new is served by a basket of items, or by the popular items."
        summary = f"There is no {self._noun} {wanted!r} in {self._where}{rest}."
        return error(f"unknown-{self._noun}", summary, remedy)

    def skipped(self, unknown: Sequence[str], where: str) -> list[str]:
        """A note on the `unknown` ids, if there are any."""
        if not unknown:
            return []
        some = ", ".join(map(repr, unknown[:3])) + (", ..." if len(unknown) > 3 else ".")
        note = f"Skipped {plural(len(unknown), f'unknown {self._noun}')} of {where}: {some}"
        return [f"{note} {self._suggestion(self._near(unknown[0]))}".rstrip()]

    def example(self) -> str:
        return f"Give an ID as the data spells it, such as {self._ids[0]!r}."

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self._ids)}

    @cached_property
    def _by_plain(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, text in enumerate(self._ids):
            rows.setdefault(_plain(text), []).append(row)
        return rows

    def _suggestion(self, rows: Sequence[int]) -> str:
        return f"Did you mean {' or '.join(map(self._described, rows))}?" if rows else ""

    def _described(self, row: int) -> str:
        text, name = self._ids[row], self._names[row]
        return repr(text) if name == text else f"{text!r} ({name!r})"

    def _near(self, wanted: str) -> list[int]:
        """The same ID spelt otherwise, or failing that, a name that holds it."""
        plain = _plain(wanted)
        found = self._by_plain.get(plain, [])
        if not found and plain and self._names is not self._ids:
            found = [row for row, name in enumerate(self._names) if plain in name.casefold()]
            found.sort(key=lambda row: len(self._names[row]))
        return found[:3]

    def _typos(self, wanted: str) -> list[int]:
        pairs = set(zip(wanted, wanted[1:]))
        likely = heapq.nlargest(
            COMPARED, self._ids, key=lambda text: len(pairs.intersection(zip(text, text[1:])))
        )
        return [self._rows[text] for text in difflib.get_close_matches(wanted, likely)]


def _plain(text: str) -> str:
    """Without what spreadsheets and people add to an ID or drop from it."""
    text = unicodedata.normalize("NFKC", text).strip().casefold().removeprefix("'")
    integer = re.fullmatch(r"(\d+)(?:[.,]00?)?", text)
    return integer[1].lstrip("0") or "0" if integer else text
