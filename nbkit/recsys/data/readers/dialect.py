"""How a text is laid out: its separator, its quotes, and whether it is a table at all."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns, limits
from nbkit.recsys.data.readers.header import HEADER_WITHIN, commonest_width
from nbkit.recsys.data.readers.limits import SAMPLE_ROWS
from nbkit.recsys.data.readers.text import Text

_SEPARATORS = ("::", "\t", ",", ";", "|", "\uff0c", " ")  # the earlier wins a tie
_STAND_IN = "\x1f"  # for a separator of several bytes, which neither parser takes
WHICH_LAYOUT = message("Give {} or {}.", option("layout", "lists"), option("layout", "table"))


class Dialect(NamedTuple):
    separator: str
    quotes: bool

    @property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _STAND_IN

    def regular(self, content: bytes) -> bytes:
        """The same lines, with exactly one `delimiter` between fields."""
        mark = self.separator.encode()
        if self.separator == " ":
            if any(odd in content for odd in (b"\t", b"  ", b" \n", b" \r", b"\n ")):
                content = re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb"[ \t]+", b" ", content))
            return content.strip(b" ")
        if self.delimiter == _STAND_IN:
            return content.replace(mark, _STAND_IN.encode())
        if self.quotes and content.find(mark + b' "', 0, content.rfind(b'"') + 1) >= 0:
            return re.sub(rb'("[^"]*")|(%s) +(?=")' % re.escape(mark), rb"\1\2", content)
        return content

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=self.delimiter, quoting=quoting, strict=strict)

    def records(self, content: bytes) -> Iterator[tuple[int, int, list[str]]]:
        """Each record of regular text, after the numbers of its first and last line."""
        reader, last = self.reader(map(bytes.decode, io.BytesIO(content))), 0
        try:
            for row in reader:
                yield last + 1, reader.line_num, row
                last = reader.line_num
        except csv.Error:  # a quote left open has outgrown any field
            yield last + 1, reader.line_num + 1, []

    def sample(self, start: str, count: int = SAMPLE_ROWS) -> list[tuple[int, list[str]]]:
        records = self.records(self.regular(start.replace("\0", "").encode()))
        return list(islice(((line, row) for line, _, row in records if columns.filled(row)), count))


def detect(text: Text, reading: Reading) -> Dialect:
    start = text.start()
    hint = re.match(r'"?sep=([^"\r\n\0])"?\r?\n', start)  # Excel's
    given = reading.separator or (hint and hint[1])
    dialects = [_with_quotes(mark, start) for mark in ([given] if given else _SEPARATORS)]

    def merit(dialect: Dialect) -> tuple[bool, int, bool, float]:
        rows = [row for _, row in dialect.sample(start)]
        width = commonest_width(rows)
        alike = sum(len(row) == width for row in rows) / max(len(rows), 1) if width > 1 else 0
        heads = [row for row in rows[:HEADER_WITHIN] if len(row) > 1]
        if dialect.separator == " ":  # any title has words, and some of them may be ours
            heads = [row for row in heads if len(row) == width and alike > 0.5]
        named = max((columns.score(row, reading) for row in heads), default=0)
        return named > 1, min(named, 2), alike > 0.5 and dialect.separator != " ", alike

    return max(dialects, key=merit)


def _with_quotes(separator: str, start: str) -> Dialect:
    """Commas and semicolons come from writers that quote. Elsewhere a quote may be plain text."""
    dialect = Dialect(separator, quotes=True)
    if dialect.delimiter == _STAND_IN:
        return Dialect(separator, quotes=False)
    if separator not in ",;" and '"' in start:
        try:
            list(dialect.reader(io.StringIO(start.replace("\0", "")), strict=True))
        except csv.Error as failure:
            cut_short = len(start) > 2**14 and "end of data" in str(failure)
            return Dialect(separator, quotes=cut_short)
    return dialect


def colon_after_user(text: Text) -> bool:
    """Whether lines are "user:item item ...", each with another user and no other colon."""
    lines = [line for line in text.start().split("\n") if line.strip()]
    users = {line.partition(":")[0] for line in lines}
    alike = all(re.fullmatch(r"\s*[\w.-]+ ?:[\w\s.-]*", line) for line in lines)
    return alike and len(users) == len(lines) > 1


def holds_lists(text: Text, reading: Reading, paper: bool) -> bool:
    """Whether a line is a user and all their items. In train.txt that is presumed."""
    if reading.layout != "auto":
        return reading.layout == "lists"
    if columns.asked(reading) or reading.separator or reading.header_line is not None:
        return False
    start = text.start(2**18)
    if re.fullmatch(r"[0-9:\s]*", start) and colon_after_user(text):
        return True
    rows = [fields for line in start.split("\n") if len(fields := line.split()) > 1]
    widths, repeats = set(map(len, rows)), len(rows) - len({row[0] for row in rows})
    if paper:
        first = start.lstrip().partition("\n")[0]
        headed = re.search(r"::|[,;|{]", first) or columns.score(first.split(), reading) > 1
        return not (headed or (repeats and len(widths) == 1 and min(widths) > 2))
    if not re.fullmatch(r"[0-9\s]*", start) or widths <= {2} or repeats:
        return False
    if len(widths) == 1 and len(rows) < SAMPLE_ROWS:
        raise error(
            "ambiguous-data",
            f"Each line of {text.label} has another user and {min(widths) - 1} more numbers, which "
            "may be all items, or an item and its rating or time.",
            WHICH_LAYOUT,
        )
    return len(widths) > 1 or min(widths) > 4
