"""Find what is wrong with this machine, or explain an error."""

from __future__ import annotations

import argparse
import codecs
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from nbkit.commands.check import needs_new_kernel
from nbkit.commands.options import Result, add_device, add_machine
from nbkit.display.console import Console
from nbkit.display.report import Report, plural
from nbkit.doctor import symptoms
from nbkit.doctor.check import check_device
from nbkit.doctor.explain import explain
from nbkit.doctor.known_errors import recognise
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.install.journal import INTERRUPTED, Journal
from nbkit.machine import DeviceChoice, Machine
from nbkit.survey import select, survey

UNKNOWN = Finding(
    "unknown-error",
    "nbkit does not know this error.",
    "Run `nbkit doctor` to examine the machine. When you ask for help, add `nbkit info --json`.",
)
_GUESSES = ("torch-does-not-fit", "upstream-torch-on-dcu", "cann-pairing", "cann-missing-packages")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add_machine(parser)
    parser.add_argument(
        "--error",
        nargs="?",
        const="",
        metavar="FILE",
        help="explain the traceback in FILE, or - for stdin; with neither, the notebook's last",
    )


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = Machine.load(options.machine) if options.machine else survey(host)
    if options.error is not None:
        finding = explain(_error_text(options.error), machine) or UNKNOWN
        return {"findings": [asdict(finding)]}, Report(str(finding))

    findings = symptoms.of(machine) if options.machine else _examine(machine, options.device, host)
    last = None if options.machine else explain(_last_error(), machine)
    if last and last.code not in [finding.code for finding in findings]:
        findings.insert(0, last)
    verdict = (
        f"Found {plural(len(findings), 'problem')}." if findings else "Nothing wrong was found."
    )
    return {"findings": list(map(asdict, findings))}, Report(*map(str, findings), verdict)


def _examine(machine: Machine, choice: DeviceChoice, host: Host) -> list[Finding]:
    findings = [*([INTERRUPTED] if Journal(host).is_interrupted() else []), *symptoms.of(machine)]
    try:
        selection = select(machine, choice)
        result = check_device(machine, selection, host)
    except NbkitError as failure:
        is_new = failure.finding.summary not in [finding.summary for finding in findings]
        return [*findings, failure.finding] if is_new else findings
    if selection.cards:  # it computes, which outranks the tables
        findings = [finding for finding in findings if finding.code not in _GUESSES]
    return [*findings, needs_new_kernel(selection)] if result["needs_activation"] else findings


@contextmanager
def explaining() -> Iterator[None]:
    """Where a command trips over a broken stack in a way that we know, say that."""
    try:
        yield
    except Exception as failure:
        if recognise(text := text_of(failure)) and (finding := explain(text, survey(Host()))):
            raise NbkitError(finding) from None
        raise


def text_of(failure: BaseException | None) -> str:
    """A traceback with its causes. nbkit's own errors explain themselves, and give no text."""
    if failure is None or isinstance(failure, NbkitError):
        return ""
    return "".join(traceback.format_exception(type(failure), failure, failure.__traceback__))


def _last_error() -> str:
    return text_of(getattr(sys, "last_value", None))


def _error_text(source: str) -> str:
    if source == "":
        if text := _last_error():
            return text
        raise error("bad-option", "There is no last error here.", "Give --error a file, or -.")
    try:
        raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except (OSError, AttributeError) as failure:  # a notebook's stdin has no bytes
        summary = f"{source} cannot be read: {failure}."
        raise error("bad-option", summary, "Give --error a file that holds the error.") from None
    if not raw.strip():
        raise error(
            "bad-option", f"{source} is empty.", "Errors go to stderr: capture it with 2>&1."
        )
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig", errors="replace")
