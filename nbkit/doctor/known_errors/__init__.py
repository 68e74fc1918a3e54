"""Errors whose meaning is in their words, since they name nothing that could be looked for."""

from __future__ import annotations

from nbkit.doctor.known_errors import dgl, extensions, paddle, pyg
from nbkit.doctor.trace import Trace
from nbkit.errors import without_secrets
from nbkit.vendors import VENDORS
from nbkit.vendors.known import KnownError


def known_errors() -> list[KnownError]:
    """Where two match one text, the earlier is the cause of the later."""
    of_vendors = [known for vendor in VENDORS.values() for known in vendor.errors]
    return [*of_vendors, *paddle.ERRORS, *dgl.ERRORS, *extensions.ERRORS, *pyg.ERRORS]


def matching(trace: Trace) -> list[tuple[KnownError, dict[str, str]]]:
    """Each known error in `trace` with its evidence, which is the line and the pattern's groups."""
    found = []
    for known in known_errors():
        if first := next(trace.matches(known.pattern), None):
            line, match = first
            groups = {
                name: without_secrets(text) for name, text in match.groupdict().items() if text
            }
            found.append((known, {"error": line, **groups}))
    return found
