"""The lines above the data. They are blanked, not removed, so that line numbers stay true."""

from __future__ import annotations

import re

from nbkit.display.report import plural
from nbkit.recsys.data.options import Reading
from nbkit.recsys.data.readers import columns
from nbkit.recsys.data.readers.text import Text

# As SNAP, KONECT and numpy.savetxt write them. "#1001" is an ID, and "#," a column's name.
_COMMENTS = re.compile(rb"(?:\s*(?:[#%]+(?= |\r?\n)|%%)[^\n]*\n)+")


def skipped(text: Text, reading: Reading) -> Text:
    """Without the lines that --skip-lines counts or, failing that, the comments at the top."""
    if reading.skip_lines:
        *above, rest = (text.content + b"\n").split(b"\n", reading.skip_lines)
        return text._replace(content=b"\n" * len(above) + rest)
    comments = _COMMENTS.match(text.content, 0, 2**16)
    if comments is None or reading.header_line:
        return text
    *above, last = comments[0].removesuffix(b"\n").split(b"\n")
    header = last.decode().lstrip("#% ")
    if not _is_header(header, reading):
        above, header = [*above, last], ""
    kept = f"{header}\n".encode() if header else b""
    notes = [f"Skipped {plural(len(above), 'line')} of comments at the top."] if above else []
    content = b"\n" * len(above) + kept + text.content[comments.end() :]
    return text._replace(content=content, notes=text.notes + notes)


def _is_header(comment: str, reading: Reading) -> bool:
    """Any sentence may have one of our words, so between blanks it takes the user and the item."""
    if len(cells := re.split(r"[,;|\t]", comment)) > 1:
        return columns.score(cells, reading) > 0
    words = comment.split()
    asked = {str(name) for name in columns.asked(reading).values() if not str(name).isdecimal()}
    named = (any(columns.may_be(role, word) for word in words) for role in ("user", "item"))
    return all(named) or not asked.isdisjoint(words)
