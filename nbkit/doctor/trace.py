"""The text of an error: its lines, and the files that its traceback goes through."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

from nbkit.errors import without_secrets

_SCANNED = 40_000  # characters from each end of a long text
# A frame as Python, IPython 8 and IPython 7 print it.
_FRAME = re.compile(r"""File ["']([^"'\n]+\.py)["']|File (\S+\.py):|^(\S+\.py) in """, re.MULTILINE)
_LOADS_FOR_OTHERS = ("torch/_ops.py", "torch/_classes.py")
_WARNING = re.compile(r"\w*Warning: |\bWARNING\b|: W \S+:\d+\]")


class Trace:
    def __init__(self, text: str) -> None:
        text = text if len(text) <= 2 * _SCANNED else f"{text[:_SCANNED]}\n{text[-_SCANNED:]}"
        # Text copied from a notebook or a web page has colours and unusual spaces in it.
        plain = unicodedata.normalize("NFKC", re.sub(r"\x1b\[[0-9;]*m", "", text))
        self.lines = [line[:1000] for line in plain.splitlines()]
        self.text = "\n".join(self.lines)

    def matches(self, pattern: str) -> Iterator[tuple[str, re.Match[str]]]:
        """Each match and its line. The source that raised a message comes after the message."""
        found = [
            (self.lines[self.text.count("\n", 0, match.end() - 1)].strip(), match)
            for match in re.finditer(pattern, self.text)
        ]
        for line, match in sorted(found, key=lambda entry: entry[0].startswith("raise ")):
            yield without_secrets(line[:300]), match

    def without_warnings(self) -> Trace:
        return Trace("\n".join(line for line in self.lines if not _WARNING.search(line)))

    @cached_property
    def files(self) -> list[str]:
        return ["".join(spellings) for spellings in _FRAME.findall(self.text)]

    def package_before(self, position: int, but: str = "") -> str | None:
        """The installed package that was running last when the text reached `position`."""
        for spellings in reversed(_FRAME.findall(self.text, 0, position)):
            file = "".join(spellings)
            package = package_of(file)
            if package and package != but and not file.endswith(_LOADS_FOR_OTHERS):
                return package
        return None


def package_of(path: str) -> str | None:
    """The import name of the installed package that holds a file, by its path alone."""
    if path.endswith("libpyg.so"):  # pyg-lib keeps it beside its folder
        return "pyg_lib"
    found = re.search(r"(?:site|dist)-packages/(\w+)", path)
    return found[1] if found else None
