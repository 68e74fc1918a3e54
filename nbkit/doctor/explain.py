"""Explain an error's text with the facts of a machine."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

from nbkit.doctor import symptoms
from nbkit.doctor.known_errors import recognise
from nbkit.errors import Finding, NbkitError, error, without_secrets
from nbkit.machine import Machine

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "latin_1"]


def explain(text: str, machine: Machine) -> Finding | None:
    """None if the error is of no kind that we know."""
    recognised = recognise(text)
    if recognised is None:
        return None
    known, line = recognised
    evidence = {"error": without_secrets(line)}
    for fault in symptoms.of(machine):
        if fault.code in known.settled_by:
            return Finding(known.code, fault.summary, fault.remedy, {**evidence, **fault.evidence})
    evidence.update({name: machine.packages.get(name, "not installed") for name in known.shows})
    return known.refine(Finding(known.code, known.cause, known.remedy, evidence), machine)


def text_of(failure: BaseException | None) -> str:
    """A traceback with its causes. nbkit's own errors explain themselves, and give no text."""
    if failure is None or isinstance(failure, NbkitError):
        return ""
    return "".join(traceback.format_exception(type(failure), failure, failure.__traceback__))


def last_error() -> str:
    return text_of(getattr(sys, "last_value", None))


def read_log(source: str) -> str:
    """The text of a file, or with "-" of stdin."""
    from charset_normalizer import from_bytes

    try:
        raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except (OSError, AttributeError) as failure:  # a notebook's stdin has no bytes
        summary = f"{source} cannot be read: {failure}."
        raise error("bad-option", summary, "Give --error a file that holds the error.") from None
    if not raw.strip():
        remedy = "Errors go to stderr: capture it with 2>&1."
        raise error("bad-option", f"{source} is empty.", remedy)
    # A log is full of colours, symbols and stray bytes, so no amount of them may refuse it.
    return str(from_bytes(raw, cp_isolation=_ENCODINGS, threshold=float("inf")).best())
