"""CSV and its kin. Arrow parses them; Python's csv module finds the line when one must be named."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nbkit.display.message import message, option
from nbkit.display.report import plural
from nbkit.errors import NbkitError
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, limits
from nbkit.recsys.data.readers.dialect import Dialect, detect
from nbkit.recsys.data.readers.header import IF_LISTS, commonest_width, find_header
from nbkit.recsys.data.readers.table import Table, above, empty
from nbkit.recsys.data.readers.text import Text

MOST_REMARKS = 10  # lines of one field among the rows, such as "(120 rows)"; more are a fault


def table(text: Text, reading: Reading) -> Table:
    limits.check_lines(text.label, text.content)
    if reading.backslash_escapes:
        text = text._replace(content=re.sub(rb'\\(\\)|\\(")', rb"\1\2\2", text.content))
    dialect = detect(text, reading)
    rows = dialect.sample(text.start(2**18))
    if not rows:
        raise empty(text.label)
    if all(len(row) < 2 for _, row in rows):
        raise limits.malformed(
            f"{text.label}, line {rows[0][0]}",
            "there is one column, where a user and an item are needed",
            message("Give what stands between the fields with {}.", option("separator")),
            understood=columns.listed(rows[0][1]),
        )
    header, first = find_header(text.label, rows, reading)
    if first == len(rows):
        raise empty(text.label, header)

    data = [row for _, row in rows[first:]]
    names = [""] * len(data[0]) if header is None else header
    width = commonest_width(data)
    # The header or the rows may end in a separator that the other lacks.
    if (
        width < 2
        or columns.filled(names[width:])
        or all(columns.filled(r[len(names) :]) for r in data)
    ):
        width = len(names)
    body = _Body(text, dialect, rows[first][0], width, header, data)
    top = first - (header is not None)
    if top:
        body.notes.append(above(rows[top][0], header is not None, "line"))
    read_as = {
        "format": "text",
        "encoding": text.encoding,
        "separator": dialect.separator,
        "header_line": 0 if header is None else rows[top][0],
    }
    unnamed = data if header is None else ()
    return Table(text.label, names[:width], body.read, body.place, read_as, unnamed, body.notes)


class _Body:
    """The rows from line `first` on. Each has `width` fields, blank after the first `used`."""

    def __init__(
        self,
        text: Text,
        dialect: Dialect,
        first: int,
        width: int,
        header: list[str] | None,
        sample: list[list[str]],
    ) -> None:
        self.label, self.notes, self.dialect = text.label, list(text.notes), dialect
        self.first, self.width, self.headed = first, width, header is not None
        self.used = min(width, len(header or sample[0]))
        shown = [header, *sample] if header else sample
        ends = (n + 1 for row in shown for n, cell in enumerate(row[: self.used]) if cell.strip())
        self.fewest = max(ends, default=self.used)  # fields that a row needs; blanks may follow
        content = text.content
        if b"\0" in content:
            zeros = content.count(b"\0")
            self.notes.append(f"Ignored {plural(zeros, 'NUL character')}.")
            content = content.replace(b"\0", b"")
        self.content = dialect.regular(content)
        self.offset = sum(map(len, islice(io.BytesIO(self.content), first - 1)))
        self.row_per_line = False

    def read(self, wanted: Sequence[int]) -> list[pa.Array | pa.ChunkedArray]:
        lines = self.content.count(b"\n", self.offset) + (not self.content.endswith(b"\n"))
        limits.require_rows(self.label, lines, len(self.content))
        names = [str(n) for n in range(self.width)]
        quotes = self.dialect.quotes and self.content.find(b'"', self.offset) >= 0
        skipped: list[str] = []

        def on_odd_row(row: pyarrow.csv.InvalidRow) -> str:
            if not self._is_remark(next(self.dialect.reader([row.text]), [])):
                return "error"
            skipped.append(row.text.strip(f" \t{self.dialect.delimiter}"))
            return "skip"

        def parse(handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pa.Table:
            return pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(self.content)[self.offset :]),
                # Python callbacks on Arrow's threads can hang the interpreter's exit.
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    block_size=limits.LINE_BYTES,
                    use_threads=handler is None and limits.room_for_threads(),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.delimiter,
                    quote_char='"' if quotes else False,
                    newlines_in_values=quotes,
                    ignore_empty_lines=False,
                    invalid_row_handler=handler,
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=[names[n] for n in {*wanted, *range(self.used, self.width)}],
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                ),
            )

        try:
            try:
                parsed = parse(None)
            except pa.ArrowInvalid:
                parsed = parse(on_odd_row)
        except pa.ArrowInvalid as failure:
            if (fault := self._fault()) is None and self._evened():
                return self.read(wanted)
            raise fault or limits.damaged(self.label, failure) from None
        spare = (pc.utf8_trim_whitespace(parsed[name]) for name in names[self.used :])
        remarks = [text for text in skipped if text]
        if (
            parsed.num_rows + len(skipped) != lines
            or len(remarks) > MOST_REMARKS
            or (quotes and b'\\"' in self.content)
            or any(pc.any(pc.not_equal(cells, "")).as_py() for cells in spare)
        ) and (fault := self._fault()):
            raise fault
        if remarks:
            count = plural(len(remarks), "line")
            self.notes.append(f"Skipped {count} of one field, such as {limits.quoted(remarks[0])}.")
        self.row_per_line = parsed.num_rows == lines
        return [parsed[names[n]] for n in wanted]

    def place(self, row: int) -> str:
        if self.row_per_line:
            return f"line {self.first + row}"
        kept = (line for line, _, fields in self._records() if len(fields) in (0, self.width))
        return f"line {next(islice(kept, row, None), '?')}"

    def _records(self) -> Iterator[tuple[int, int, list[str]]]:
        for first, last, fields in self.dialect.records(self.content[self.offset :]):
            yield first + self.first - 1, last + self.first - 1, fields

    def _is_remark(self, fields: list[str]) -> bool:
        """Whether a line has one field, which is not a whole row with another separator."""
        if len(fields) == self.width or columns.filled(fields[1:]):
            return False
        return all("".join(fields).count(mark) != self.width - 1 for mark in ",;|\t")

    def _evened(self) -> bool:
        """Pad or trim the rows that end in too few or too many separators; False if none does."""
        uneven = {
            last: self.width - len(fields)
            for _, last, fields in self._records()
            if len(fields) != self.width and not self._is_remark(fields)
        }
        if not uneven:
            return False
        lines, mark = self.content.split(b"\n"), self.dialect.delimiter.encode()
        for number, lacking in uneven.items():
            line = lines[number - 1].rstrip(b"\r")
            lines[number - 1] = (
                line + mark * lacking if lacking > 0 else line.rsplit(mark, -lacking)[0]
            )
        content, self.content = self.content, b"\n".join(lines)
        self.notes.append(
            f"Evened out the separators at the end of {plural(len(uneven), 'line')}, "
            f"such as line {min(uneven)}."
        )
        return content != self.content

    def _fault(self) -> NbkitError | None:
        """The first record that has too many or too few fields, or that swallows other lines."""
        lines, passed, remarks = io.BytesIO(self.content), 0, []
        for first, last, fields in self._records():
            where = f"{self.label}, line {first}"
            if last > first or any("\\" in field for field in fields):
                spanned = list(map(bytes.decode, islice(lines, first - 1 - passed, last - passed)))
                passed = last
                try:
                    list(self.dialect.reader(spanned, strict=True))
                except csv.Error:
                    return _misquoted(where, "".join(spanned))
            if self._is_remark(fields):
                remarks += [(where, fields)] if columns.filled(fields) else []
                if len(remarks) > MOST_REMARKS:
                    return self._ragged(*remarks[0])
            elif len(fields) < self.fewest or columns.filled(fields[self.used :]):
                return self._ragged(where, fields)
        return None

    def _ragged(self, where: str, fields: list[str]) -> NbkitError:
        expected = self.used if len(fields) == self.width else self.width
        model = "header" if self.headed else "first row"
        remedy = message(
            "Correct that line (a field with {!r} in it needs quotes), or give {}, {} or {}.",
            self.dialect.separator,
            *map(option, ("separator", "header_line", "skip_lines")),
        )
        if not self.headed:
            remedy += " " + IF_LISTS
        return limits.malformed(
            where,
            f"{plural(len(fields), 'field')} where the {model} has {expected}",
            remedy,
            understood=columns.listed(fields),
        )


def _misquoted(where: str, record: str) -> NbkitError:
    if '\\"' in record:
        escapes = option("backslash_escapes", True)
        cause = "a quoted field goes on after a backslash and a quote"
        return limits.malformed(where, cause, message('If \\" means a quote, give {}.', escapes))
    remedy = 'Close it. A quote inside a quoted field is written twice: "7"" plate".'
    return limits.malformed(where, "a quote is opened and not closed", remedy)
