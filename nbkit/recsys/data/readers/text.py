"""From bytes to UTF-8 lines."""

from __future__ import annotations

import codecs
import re
from itertools import islice
from typing import NamedTuple

from nbkit.errors import error
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.files import File

_BOMS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NAME_IT = "Give its encoding with --encoding (such as gbk, cp1252 or utf-16-le), or save as UTF-8."


class Text(NamedTuple):
    label: str
    content: bytes  # UTF-8 with no BOM, in lines that end in LF or CRLF
    encoding: str
    notes: list[str]

    def start(self, size: int = 2**16) -> str:
        """Whole lines, to at least `size` bytes."""
        return self.content[: self.content.find(b"\n", size) + 1 or None].decode()


def decoded(file: File, encoding: str | None = None) -> Text:
    label, content = file
    marked = next((name for bom, name in _BOMS.items() if content.startswith(bom)), None)
    encoding, notes = encoding or marked, []
    if encoding is None and b"\0" in content[:40].partition(b"\n")[0]:
        raise limits.malformed(label, "this is not plain UTF-8 text or a known format", _NAME_IT)
    try:
        content = _as_utf8(content, encoding or "utf-8")
    except UnicodeError as failure:
        if encoding:
            raise _undecodable(file, encoding, failure) from None
        encoding = _legacy(file, failure)
        try:
            content = _as_utf8(content, encoding)
        except UnicodeError as second:
            raise _undecodable(file, f"UTF-8 or {encoding}", second) from None
        example = limits.quoted(_foreign_words(content)[0].decode(errors="ignore"))
        notes.append(f"Read {label} as {encoding}, as in {example}. If not, give --encoding.")
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    _refuse_stand_in(label, content[:400].decode(errors="ignore").lstrip())
    return Text(label, content, encoding or "utf-8", notes)


def _as_utf8(content: bytes, encoding: str) -> bytes:
    if encoding not in ("utf-8", "utf-8-sig"):
        return content.decode(encoding).encode()
    if not content.isascii():
        content.decode()
    return content


def _foreign_words(content: bytes) -> list[bytes]:
    first = re.search(rb"[\x80-\xff]", content)
    at = max(0, first.start() - 20) if first else 0
    words = re.finditer(rb"[@-~\x80-\xff][0-9@-~\x80-\xff]*", content[at : at + 2**20])
    return list(islice((word[0] for word in words if not word[0].isascii()), 2000)) or [b""]


def _legacy(file: File, failure: UnicodeError) -> str:
    words = b" ".join(_foreign_words(file.content))
    before = file.content[: getattr(failure, "start", 0)].decode()
    if len(before.encode()) - len(before) >= 8:  # no accident: UTF-8, cut short or added to
        raise _undecodable(file, "UTF-8", failure)
    # An accent and the letter after it often make a Chinese character, which fools the library.
    runs = re.findall(rb"[\x80-\xff]+", words)
    may_be_chinese = 2 * sum(len(run) > 1 for run in runs) > len(runs)
    library = limits.library("charset_normalizer", "text that is not UTF-8")
    candidates = ["gb18030", "cp1252"] if may_be_chinese else ["cp1252"]
    best = library.from_bytes(words, cp_isolation=candidates, threshold=10).best()
    if best is None:
        raise _undecodable(file, "UTF-8, GBK or Windows-1252", failure)
    return str(best.encoding)


def _undecodable(file: File, encoding: str, failure: UnicodeError) -> Exception:
    line = file.content.count(b"\n", 0, getattr(failure, "start", 0)) + 1
    return limits.malformed(f"{file.label}, line {line}", f"this is not {encoding} text", _NAME_IT)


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
