"""From bytes to UTF-8 lines."""

from __future__ import annotations

import io
import re
from itertools import islice
from typing import NamedTuple

from nbkit.display.message import message, option
from nbkit.errors import error
from nbkit.recsys.data.readers import limits
from nbkit.recsys.data.readers.files import File

DETECTED_FROM_LINES = 1000  # that are not ASCII; the detector takes 50 ms for each MB that it gets
_FOREIGN = re.compile(r"[^\0-\x7f]+\w*")
_NAME_IT = message(
    "Give {} (such as cp1252, gb18030 or utf-32), or save the file as UTF-8.", option("encoding")
)


class Text(NamedTuple):
    label: str
    content: bytes  # UTF-8 with no BOM, in lines that end in LF or CRLF
    encoding: str
    notes: list[str]

    @property
    def is_json(self) -> bool:
        return bool(re.match(rb'\s*(\{\s*["}]|\[\s*[]{[])', self.content[:400]))

    def start(self, size: int = 2**16) -> str:
        """Whole lines, to at least `size` bytes."""
        return self.content[: self.content.find(b"\n", size) + 1 or None].decode()


def decoded(file: File, encoding: str | None = None) -> Text:
    label = file.label
    notes: list[str] = []
    try:
        if encoding is None:
            text, encoding = _detected(file.content)
            if not encoding.startswith("utf-") and (word := _FOREIGN.search(text)):
                line = text[text.rfind("\n", 0, word.start()) + 1 : word.end()]
                said = f"Read {label} as {encoding}, as in {limits.quoted(line[-40:])}."
                notes.append(message("{} If not, give {}.", said, option("encoding")))
        else:
            text = file.content.decode(encoding)
    except UnicodeDecodeError as failure:
        line_number = failure.object.count(b"\n", 0, failure.start) + 1
        cause = f"this is not {encoding or failure.encoding.replace('charmap', 'valid')} text"
        raise limits.malformed(f"{label}, line {line_number}", cause, _NAME_IT) from None
    except (UnicodeError, LookupError) as failure:
        raise limits.malformed(label, f"its text cannot be decoded ({failure})", _NAME_IT) from None
    if "\0" in text[:40].partition("\n")[0]:
        raise limits.malformed(label, "this is not plain UTF-8 text or a known format", _NAME_IT)
    _refuse_stand_in(label, text[:400].lstrip("\ufeff \t\r\n"))
    content = file.content if encoding == "utf-8" else text.encode(errors="replace")
    content = content.removeprefix("\ufeff".encode())
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return Text(label, content, encoding, notes)


def _detected(content: bytes) -> tuple[str, str]:
    """The text and the name of its encoding, as Firefox would read it."""
    detect = limits.library("chardetng_py", "text").detect
    decode = limits.library("webencodings", "text").decode
    foreign = (line for line in io.BytesIO(content) if not line.isascii())
    sample = list(islice(foreign, DETECTED_FROM_LINES))
    # One stray line makes the detector rule UTF-8 out, which would garble all the others.
    in_utf8 = sum(line.decode(errors="ignore").encode() == line for line in sample)
    label = "utf-8" if 2 * in_utf8 > len(sample) else detect(b"".join(sample), allow_utf8=True)
    text, encoding = decode(content, label, errors="strict")
    return text, encoding.codec_info.name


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
