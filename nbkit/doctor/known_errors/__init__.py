"""Errors that people meet while setting up, by kind. The first pattern that matches wins.

A chained traceback holds its cause as well as its symptom, so causes come before symptoms.
"""

from __future__ import annotations

import re
import unicodedata

from nbkit.doctor.known_errors import dgl, extensions, loader, paddle
from nbkit.errors import without_secrets
from nbkit.vendors import VENDORS
from nbkit.vendors.known import KnownError

_SCANNED = 40_000  # characters from each end of a long text


def known_errors() -> list[KnownError]:
    of_vendors = [known for vendor in VENDORS.values() for known in vendor.errors]
    of_packages = [*paddle.ERRORS, *dgl.ERRORS, *extensions.ERRORS]
    return [*loader.CAUSES, *of_vendors, *of_packages, *loader.LAST]


def recognise(text: str) -> tuple[KnownError, dict[str, str]] | None:
    """The kind of error in `text`, and the evidence in it: the line, and the pattern's groups."""
    text = text if len(text) <= 2 * _SCANNED else f"{text[:_SCANNED]}\n{text[-_SCANNED:]}"
    # Text copied from a notebook or a web page has colours and unusual spaces in it.
    lines = unicodedata.normalize("NFKC", re.sub(r"\x1b\[[0-9;]*m", "", text)).splitlines()
    text = "\n".join(line[:1000] for line in lines)
    for known in known_errors():
        matches = [
            (lines[text.count("\n", 0, found.end() - 1)].strip()[:300], found)
            for found in re.finditer(known.pattern, text)
        ]
        if matches:  # a traceback has the message twice: in the source, and as it was raised
            line, found = min(matches, key=lambda match: match[0].startswith("raise "))
            facts = {"error": line, **found.groupdict()}
            return known, {name: without_secrets(fact) for name, fact in facts.items() if fact}
    return None
