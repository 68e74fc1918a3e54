"""A column's cells as IDs or as numbers. The work is done once for each distinct cell."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbkit.display.message import message, option
from nbkit.errors import NbkitError, error
from nbkit.recsys.data.readers.columns import ROUNDED_ID
from nbkit.recsys.data.readers.limits import quoted

MISSING = (
    *("", "na", "n/a", "nan", "nat", "null", "none", "-", "?", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),  # a spreadsheet's errors
)
_PADDING = np.array([2**64 - 256**length for length in range(9)], np.uint64)
_WORDS = {"true": 1.0, "yes": 1.0, "是": 1.0, "false": 0.0, "no": 0.0, "否": 0.0}

Encoded = tuple[NDArray[np.int32], pa.Array]


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    where: Callable[[int], str]  # a row's file and line

    def only(self, kept: NDArray[np.bool_]) -> Column:
        """With the other rows blank, since a dropped row may hold anything."""
        return self if kept.all() else replace(self, cells=pc.if_else(kept, self.cells, None))

    def fault(
        self, row: SupportsInt, cause: str, remedy: str, code: str = "malformed-data"
    ) -> NbkitError:
        cell = quoted(self.cells[int(row)].as_py())
        summary = f"{self.where(int(row))}: {cell} in column {self.name} {cause}."
        return error(code, summary, remedy)


def as_text(column: Column) -> pa.ChunkedArray:
    cells, kind = column.cells, column.cells.type
    try:
        if pa.types.is_floating(kind):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            exact = 2**53 if kind == pa.float64() else 2**24
            if (row := pc.index(pc.greater_equal(pc.abs(cells), float(exact)), True).as_py()) >= 0:
                cause = "is a float too large to have kept all its digits"
                raise column.fault(row, cause, "Read or store that column as text.")
            whole = pc.floor(cells).cast(pa.int64()).cast(pa.string())
            cells = pc.if_else(pc.equal(pc.floor(cells), cells), whole, cells.cast(pa.string()))
        cells = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cause = f"is a {kind}, not text or a number"
        raise column.fault(0, cause, "Give each user and item a row of its own.") from None
    return cells.fill_null("") if cells.null_count else cells


def encoded(cells: pa.ChunkedArray) -> Encoded:
    """(codes, distinct): row r holds distinct[codes[r]]."""
    if cells.type == pa.string() and 0 < (pc.max(pc.binary_length(cells)).as_py() or 0) <= 8:
        # Most IDs fit in an integer, and Arrow hashes many integers twice as fast as many texts.
        codes, words = encoded(pa.chunked_array([_packed(c) for c in cells.chunks if len(c)]))
        return codes, _unpacked(words.to_numpy())
    chunks = pc.dictionary_encode(cells).chunks
    if not chunks:
        return np.zeros(0, np.int32), pa.array([], cells.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in chunks]), chunks[-1].dictionary


def _packed(texts: pa.Array) -> pa.Array:
    """Each text of up to 8 bytes as one integer, padded with 0xFF, which UTF-8 never has."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    used = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    padded = np.concatenate([used, np.zeros(8, np.uint8)])
    from_each_byte = np.ndarray(len(used) + 1, "<u8", padded, strides=(1,))
    return pa.array(from_each_byte[starts[:-1] - starts[0]] | _PADDING[np.diff(starts)])


def _unpacked(words: NDArray[np.uint64]) -> pa.Array:
    letters = words.view(np.uint8).reshape(-1, 8)
    used = letters != 0xFF
    offsets = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
    return pa.StringArray.from_buffers(len(words), *map(pa.py_buffer, (offsets, letters[used])))


def ids(cells: pa.ChunkedArray) -> Encoded:
    """Like `encoded`, without the blanks around an ID and with accents composed. -1 is no ID.

    IDs are in order of length and then of text, so numbers are in order and rows may be in any.
    """
    codes, typed = encoded(cells)
    clean = pc.utf8_trim_whitespace(typed)
    foreign = pc.invert(pc.string_is_ascii(clean))
    if pc.any(foreign).as_py():
        texts = clean.filter(foreign).to_pylist()
        composed = [unicodedata.normalize("NFC", text.lstrip("\ufeff")) for text in texts]
        clean = pc.replace_with_mask(clean, foreign, pa.array(composed, clean.type))
    merged = np.arange(len(clean), dtype=np.int32)
    if not clean.equals(typed):
        merged, clean = encoded(pa.chunked_array([clean]))
    keys = pa.table({"length": pc.utf8_length(clean), "text": clean})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    blank = int(len(order) > 0 and clean[int(order[0])].as_py() == "")
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order)) - blank
    return rank[merged][codes], clean.take(order[blank:])


def refuse_rounded(column: Column, codes: NDArray[np.int32], distinct: pa.Array) -> None:
    """An ID such as 9.78E+12 may stand for any number of users or items."""
    marked = distinct.filter(pc.match_substring(distinct, "+"))  # far quicker than the pattern
    if len(rounded := marked.filter(pc.match_substring_regex(marked, ROUNDED_ID))):
        raise column.fault(
            np.argmax(codes == distinct.index(rounded[0]).as_py()),
            "is an ID that a spreadsheet has rounded, so different IDs may have become one",
            "Export the data again with that column as text, or delete such rows.",
        )


def doubts(role: str, distinct: pa.Array) -> list[str]:
    """Notes on IDs that are kept as typed, but may not be what was meant."""
    if pc.all(pc.ascii_is_decimal(distinct)).as_py():
        return []
    notes = []
    lower = pc.utf8_lower(distinct)
    if len(odd := distinct.filter(pc.is_in(lower, pa.array(MISSING)))):
        notes.append(f"Kept as {role} IDs: {', '.join(map(quoted, odd.to_pylist()[:4]))}.")
    loose = pc.replace_substring_regex(pc.utf8_normalize(lower, "NFKD"), r"\.0*$", "")
    codes, groups = encoded(pa.chunked_array([loose]))
    if len(groups) < len(distinct):
        alike = np.flatnonzero(codes == np.bincount(codes).argmax())[:2]
        pair = " and ".join(map(quoted, distinct.take(alike).to_pylist()))
        notes.append(f"Kept apart {role} IDs that look alike, such as {pair}.")
    return notes


def numbers(column: Column, decimal: str, strict: bool, wary: bool = False) -> NDArray[np.float64]:
    """Floats, with NaN where there is none.

    If `strict`, a cell that is no number is an error. If `wary`, 1.234 may be a thousand or more.
    """
    cells = column.cells
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return np.asarray(cells.cast(pa.float64(), safe=False))
    codes, distinct = encoded(as_text(column))
    grouped = pc.match_substring_regex(distinct, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")
    if decimal == "." or (decimal == "auto" and not (wary and pc.any(grouped).as_py())):
        try:
            return np.asarray(distinct.cast(pa.float64()))[codes]
        except pa.ArrowInvalid:
            pass
    texts = [unicodedata.normalize("NFKC", t).strip().lower() for t in distinct.to_pylist()]
    marks = ".," if decimal == "auto" else decimal
    readings = [[_number(text, mark) for text in texts] for mark in marks]
    readings.sort(key=lambda values: values.count(None))
    best, other = (np.array(values, float) for values in (readings[0], readings[-1]))
    if strict and None in readings[0]:
        row = np.argmax(codes == readings[0].index(None))
        raise column.fault(
            row, "is not a number", message("Correct it, or check {}.", option("decimal"))
        )
    if strict and None not in readings[-1] and (differ := np.abs(best - other) > 0).any():
        row, cause = np.argmax(differ[codes]), "may have a decimal mark or a thousands mark"
        remedy = message("Give {} or {}.", option("decimal", "."), option("decimal", ","))
        raise column.fault(row, cause, remedy, "ambiguous-data")
    return best[codes]


def _number(text: str, mark: str) -> float | None:
    if text in MISSING or text in _WORDS:
        return _WORDS.get(text, np.nan)
    group = "[, ']" if mark == "." else "[. ']"
    whole = rf"([0-9]*|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    if re.fullmatch(rf"[-+]?(?=.?[0-9]){whole}(\{mark}[0-9]*)?(e[-+]?[0-9]+)?", text):
        try:
            return float(re.sub(group, "", text).replace(",", "."))
        except ValueError:
            pass
    return None


def chunked(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Any Arrow array as a plain ChunkedArray."""
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
