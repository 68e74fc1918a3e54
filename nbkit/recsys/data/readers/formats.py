"""Which reader a file goes to. Its content decides, not its name."""

from __future__ import annotations

import re

from nbkit.display.message import message, option
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import delimited, files, limits, structured, workbooks
from nbkit.recsys.data.readers.table import Table
from nbkit.recsys.data.readers.text import Text


def table(source: files.File | Text, reading: Reading) -> Table:
    """`source` is a `File` if it is binary."""
    if isinstance(source, Text):
        if source.is_json:
            return structured.json_records(source)
        if (
            re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", source.label.lower())
            and source.content[:400].strip()
        ):
            remedy = message(
                "Give {} for what stands before the first record.", option("skip_lines")
            )
            raise limits.malformed(f"{source.label}, line 1", "this is not JSON", remedy)
        return delimited.table(source, reading)
    if source.content.startswith(b"PAR1"):
        return structured.parquet(source)
    return workbooks.table(source, reading)
