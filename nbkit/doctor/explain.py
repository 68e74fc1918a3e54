"""Explain an error's text with the facts of a machine."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

from nbkit.display.message import message, option
from nbkit.doctor import symptoms
from nbkit.doctor.known_errors import recognise
from nbkit.errors import FallbackWarning, Finding, NbkitError, error
from nbkit.machine import Machine
from nbkit.platforms import how_to_get_a_gpu
from nbkit.vendors import VENDORS

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "latin_1"]


def explain(text: str, machine: Machine) -> Finding | None:
    """None if the error is of no kind that we know."""
    recognised = recognise(text)
    if recognised is None:
        return None
    known, evidence = recognised
    if known.asks_for_gpu and (lack := _lack_of_a_gpu(machine)):
        return Finding(
            known.code, message("{} {}", lack.summary, known.cause), lack.remedy, evidence
        )
    for fault in symptoms.of(machine):
        if fault.code in known.settled_by:
            return Finding(known.code, fault.summary, fault.remedy, {**evidence, **fault.evidence})
    evidence.update({name: machine.packages.get(name, "not installed") for name in known.shows})
    return known.refine(Finding(known.code, known.cause, known.remedy, evidence), machine)


def _lack_of_a_gpu(machine: Machine) -> Finding | None:
    """Why torch can have no "cuda" here, whatever is installed."""
    kinds = [kind for kind, vendor in VENDORS.items() if vendor.torch_device == "cuda"]
    if any(map(machine.devices_of, kinds)):
        return None
    if trouble := next(filter(None, map(machine.failed_probe, kinds)), None):
        return trouble
    if machine.devices:
        vendor = VENDORS[machine.devices[0].kind]
        remedy = f'To use the {vendor.name}, write `nbkit.choose_device()` in place of "cuda".'
    else:
        remedy = message(
            '{} Without one, write "cpu" in place of "cuda".', how_to_get_a_gpu(machine.runtime)
        )
    return Finding("no-device", "There is no GPU here.", remedy)


def text_of(failure: BaseException | None) -> str:
    """A traceback with its causes. nbkit's own errors explain themselves, and give no text."""
    if failure is None or isinstance(failure, (NbkitError, FallbackWarning)):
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
        raise error(
            "bad-option", summary, message("Give {} a file that holds the error.", option("error"))
        ) from None
    if not raw.strip():
        remedy = "Errors go to stderr: capture it with 2>&1."
        raise error("bad-option", f"{source} is empty.", remedy)
    # A log is full of colours, symbols and stray bytes, so no amount of them may refuse it.
    return str(from_bytes(raw, cp_isolation=_ENCODINGS, threshold=float("inf")).best())
