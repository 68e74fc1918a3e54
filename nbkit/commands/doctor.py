"""Find what is wrong with this machine, or explain an error."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from nbkit.commands.options import Result, add_device, add_machine
from nbkit.display.console import Console
from nbkit.display.message import command, message, option
from nbkit.display.report import Report, Table, plural
from nbkit.doctor import symptoms
from nbkit.doctor.examine import Examination, examine
from nbkit.doctor.explain import explain, hint, last_error, read_log, text_of
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.install.advice import vetted
from nbkit.install.journal import INTERRUPTED, Journal
from nbkit.machine import Machine
from nbkit.survey import survey

UNKNOWN = Finding(
    "unknown-error",
    "The error names nothing that nbkit can look for, so the machine was examined instead.",
    message("To report a bug, attach the error and the output of {}.", command("info --json")),
)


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
    here = None if options.machine else host
    first = None
    if options.error is not None:
        text = read_log(options.error) if options.error else last_error()
        if not text:
            raise error(
                "bad-option",
                "There is no last error here.",
                message("Give {} a file, or -.", option("error")),
            )
        if explanation := explain(text, machine, here):
            finding = vetted(explanation, machine)
            return {"findings": [asdict(finding)]}, Report(finding)
    elif here and hint(last_error()):
        first = explain(last_error(), machine, here)

    result = examine(machine, options.device, here) if here else Examination(symptoms.of(machine))
    if first and first.code not in [finding.code for finding in result.findings]:
        result.findings.insert(0, first)
    findings = [vetted(finding, machine) for finding in result.findings]
    if here and Journal(here).is_interrupted():
        findings.insert(0, INTERRUPTED)
    unknown = [] if options.error is None else [UNKNOWN]
    if findings:
        report = Report(*unknown, *findings, f"Found {plural(len(findings), 'problem')}.")
    elif options.machine:
        report = Report(*unknown, "Nothing wrong was found in the description. Nothing was run.")
    else:
        report = Report(*unknown, Table("What works", result.passed), "Nothing wrong was found.")
    return {"findings": list(map(asdict, [*unknown, *findings]))}, report


@contextmanager
def explaining() -> Iterator[None]:
    """Where a command trips over a broken stack in a way that we know, say that."""
    try:
        yield
    except Exception as failure:
        if hint(text := text_of(failure)):
            machine = survey(host := Host())
            if finding := explain(text, machine, host):
                raise NbkitError(vetted(finding, machine)) from None
        raise
