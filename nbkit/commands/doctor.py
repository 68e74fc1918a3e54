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
from nbkit.doctor.explain import explain, last_error, read_log, text_of
from nbkit.doctor.known_errors import recognise
from nbkit.errors import Finding, NbkitError, error
from nbkit.host import Host
from nbkit.install.advice import vetted
from nbkit.install.journal import INTERRUPTED, Journal
from nbkit.machine import Machine
from nbkit.survey import survey

UNKNOWN = Finding(
    "unknown-error",
    "nbkit does not know this error.",
    message(
        "Run {} to examine the machine. Attach {} to a bug report.",
        command("doctor"),
        command("info --json"),
    ),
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
    if options.error is not None:
        text = read_log(options.error) if options.error else last_error()
        if not text:
            raise error(
                "bad-option",
                "There is no last error here.",
                message("Give {} a file, or -.", option("error")),
            )
        finding = vetted(explain(text, machine) or UNKNOWN, machine)
        return {"findings": [asdict(finding)]}, Report(finding)

    if options.machine:
        result = Examination(symptoms.of(machine))
    else:
        result = examine(machine, options.device, host)
    findings = [vetted(finding, machine) for finding in result.findings]
    if not options.machine and Journal(host).is_interrupted():
        findings.insert(0, INTERRUPTED)
    if findings:
        report = Report(*findings, f"Found {plural(len(findings), 'problem')}.")
    elif options.machine:
        report = Report("Nothing wrong was found in the description. Nothing was run.")
    else:
        report = Report(Table("What works", result.passed), "Nothing wrong was found.")
    return {"findings": list(map(asdict, findings))}, report


@contextmanager
def explaining() -> Iterator[None]:
    """Where a command trips over a broken stack in a way that we know, say that."""
    try:
        yield
    except Exception as failure:
        if recognise(text := text_of(failure)):
            machine = survey(Host())
            raise NbkitError(vetted(explain(text, machine) or UNKNOWN, machine)) from None
        raise
