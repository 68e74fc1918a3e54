"""From bytes to UTF-8 lines."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from nbkit.errors import error
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.files import File

# Given every encoding that it knows, the library often picks a wrong one for a table.
_LEGACY = ["gb18030", "cp1252"]
_DETECTED = ["utf_8", "utf_16", "utf_32", *_LEGACY]
_MOST_CHAOS = 0.2  # the library's own limit for what can pass as text
_FOREIGN = re.compile(r"[^\0-\x7f]+\w*")
_NAME_IT = "Give --encoding (such as big5, shift_jis or utf-16-le), or save the file as UTF-8."


class Text(NamedTuple):
    label: str
    content: bytes  # UTF-8 with no BOM, in lines that end in LF or CRLF
    encoding: str
    notes: list[str]

    def start(self, size: int = 2**16) -> str:
        """Whole lines, to at least `size` bytes."""
        return self.content[: self.content.find(b"\n", size) + 1 or None].decode()


def decoded(file: File, encoding: str | None = None) -> Text:
    label, notes = file.label, []
    if encoding is None:
        library = limits.library("charset_normalizer", "text")
        # `best()` would rank cp1252 above valid UTF-8 in which Chinese stands beside hashed IDs.
        matches = library.from_bytes(
            file.content, cp_isolation=_DETECTED, threshold=math.inf, preemptive_behaviour=False
        )
        match = min(matches, key=lambda match: match.encoding in _LEGACY, default=None)
        if match is None or (match.encoding in _LEGACY and match.chaos >= _MOST_CHAOS):
            raise limits.malformed(label, "its encoding is not UTF-8, GBK or cp1252", _NAME_IT)
        text, encoding = str(match), match.encoding.replace("_", "-")
        if encoding == "utf-8" and match.bom:
            encoding = "utf-8-sig"
        if match.encoding in _LEGACY and (word := _FOREIGN.search(text)):
            example = limits.quoted(text[text.rfind("\n", 0, word.start()) + 1 : word.end()][-40:])
            notes.append(f"Read {label} as {encoding}, as in {example}. If not, give --encoding.")
        if "\0" in text[:40].partition("\n")[0]:
            raise limits.malformed(
                label, "this is not plain UTF-8 text or a known format", _NAME_IT
            )
    else:
        try:
            text = file.content.decode(encoding)
        except UnicodeError as failure:
            line = file.content.count(b"\n", 0, getattr(failure, "start", 0)) + 1
            where = f"{label}, line {line}"
            raise limits.malformed(where, f"this is not {encoding} text", _NAME_IT) from None
    _refuse_stand_in(label, text[:400].lstrip("\ufeff \t\r\n"))
    content = file.content if encoding == "utf-8" else text.encode(errors="replace")
    content = content.removeprefix("\ufeff".encode())
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return Text(label, content, encoding, notes)


def _refuse_stand_in(label: str, start: str) -> None:
    """Raise if the text begins like what a failed download leaves in place of a file."""
    if start.startswith("version https://git-lfs"):
        raise error(
            "malformed-data",
            f"{label} is a Git LFS pointer, not the data.",
            "Run `git lfs pull` in its repository.",
        )
    if re.match(r"<(\?xml|!doctype|html|error)", start, re.IGNORECASE):
        wanted = "a zip" if label.lower().endswith(".zip") else "the data"
        raise error(
            "malformed-data",
            f"{label} is an XML or HTML error page, not {wanted}.",
            "Download it again, from an address that serves the file itself. If the page does "
            "hold your table, save it as CSV or .xlsx.",
            says=" ".join(re.sub(r"<[^>]*>?", " ", start).split())[:120],
        )


def opened(file: File, encoding: str | None) -> File | Text:
    """Text, unless the file is Parquet or a workbook."""
    if file.content.startswith((b"PAR1\x15", b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return file
    return decoded(file, encoding)
