"""Explain an error's text with the facts and the files of a machine."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from nbkit.display.message import message, option
from nbkit.doctor import symptoms
from nbkit.doctor.clues import clues_in
from nbkit.doctor.known_errors import matching
from nbkit.doctor.search import Search
from nbkit.doctor.trace import Trace
from nbkit.errors import FallbackWarning, Finding, NbkitError, error
from nbkit.host import Host
from nbkit.machine import Machine
from nbkit.platforms import how_to_get_a_gpu
from nbkit.vendors import VENDORS
from nbkit.vendors.known import KnownError, doubted

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "latin_1"]


def explain(text: str, machine: Machine, host: Host | None = None) -> Finding | None:
    """None if the text gives nothing to go on. With a `host`, the machine's files are searched."""
    search = Search(host, machine) if host else None
    trace = Trace(text)
    # A warning about one library often comes before the error that stopped the program.
    return _explain(trace.without_warnings(), machine, search) or _explain(trace, machine, search)


def hint(text: str) -> str | None:
    """What the text alone says, if it is the set-up and not the program that is at fault."""
    trace = Trace(text)
    causes = [known.cause for known, _ in matching(trace) if not known.is_symptom]
    wrappers = [known.cause for known, _ in matching(trace) if known.is_symptom]
    hints = [clue.hint for clue in clues_in(trace)]
    return next(filter(None, [*causes, *hints, *wrappers]), None)


def _explain(trace: Trace, machine: Machine, search: Search | None) -> Finding | None:
    return next(filter(None, _explanations(trace, machine, search)), None)


def _explanations(
    trace: Trace, machine: Machine, search: Search | None
) -> Iterator[Finding | None]:
    """Best first: what the files prove, a known cause, what a clue implies, a known symptom."""
    clues, recognised = clues_in(trace), matching(trace)
    if search:
        yield from (clue.investigate(search) for clue in clues)
    yield from (_checked(*match, machine) for match in recognised if not match[0].is_symptom)
    yield from (clue.infer(machine, search) for clue in clues)
    yield from (_checked(*match, machine) for match in recognised if match[0].is_symptom)


def _checked(known: KnownError, evidence: dict[str, str], machine: Machine) -> Finding:
    """What a known error usually means, corrected by the facts of the machine."""
    if known.asks_for_gpu and (lack := _lack_of_a_gpu(machine)):
        return Finding(
            known.code, message("{} {}", lack.summary, known.cause), lack.remedy, evidence
        )
    settled_by = (*known.settled_by, *(["torch-does-not-fit"] if known.asks_for_gpu else []))
    for fault in symptoms.of(machine):
        if fault.code in settled_by:
            return Finding(known.code, fault.summary, fault.remedy, {**evidence, **fault.evidence})
    evidence.update({name: machine.packages.get(name, "not installed") for name in known.shows})
    finding = known.refine(Finding(known.code, known.cause, known.remedy, evidence), machine)
    vendors = [vendor for vendor in VENDORS.values() if known in vendor.errors]
    if vendors and not any(vendor.is_on(machine) for vendor in vendors):
        return doubted(finding, f"there is no {' or '.join(vendor.name for vendor in vendors)}")
    return finding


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
