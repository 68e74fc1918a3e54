"""Test and time all of nbkit on this machine, and write one Markdown report."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.errors import error, fall_back, not_installed
from nbkit.files import path_of
from nbkit.host import Host
from nbkit.survey import select, survey
from nbkit.validate.markdown import summary_of
from nbkit.validate.runner import validate
from nbkit.validate.stage import PASSED, SKIPPED, Job, Verdict


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    add = parser.add_argument
    add(
        "--out",
        default="nbkit-validation.md",
        metavar="FILE",
        help="the report (default: %(default)s)",
    )
    add("--dataset", help="the data set to time on, as for train (default: generated graphs)")
    add("--minutes", type=float, default=8, help="the time limit (default: %(default)s)")
    add("--small", action="store_true", help="use tiny graphs, whose timings mean nothing")


def run(options: argparse.Namespace, console: Console) -> Result:
    if not 0 < options.minutes <= 24 * 60:
        raise error("bad-option", f"minutes cannot be {options.minutes}.", "Give up to 1440.")
    host, out = Host(), path_of(options.out)
    machine = survey(host)
    selection = select(machine, options.device)
    if "torch" not in machine.packages:
        raise not_installed("torch")
    if selection.passed_over:
        fall_back(selection.passed_over, "Only the CPU is validated.")
    job = Job(str(selection), options.dataset, options.small)
    verdicts = validate(machine, selection, job, options.minutes, out, host, console)
    _show(verdicts, out, console)  # before the error, which ends a notebook's Run All
    stages = [
        {
            "name": name,
            "result": v.status.lower(),
            "detail": v.detail,
            "seconds": v.seconds,
            "notes": v.notes,
        }
        for name, v in verdicts.items()
    ]
    if failed := {n: v.detail for n, v in verdicts.items() if v.status not in (PASSED, SKIPPED)}:
        summary, remedy = f"The validation of {selection} failed.", f"Attach {out} to a bug report."
        raise error("suite-failed", summary, remedy, **failed)
    notes = dict.fromkeys(note for verdict in verdicts.values() for note in verdict.notes)
    report = Report(*notes, f"Nothing failed. The report is in {out}.")
    return {"device": str(selection), "out": str(out), "stages": stages}, report


def _show(verdicts: Mapping[str, Verdict], out: Path, console: Console) -> None:
    if console.is_a_cell:
        from IPython.display import Markdown, display

        display(Markdown(out.read_text(encoding="utf-8")))
    else:
        console.say("")
        console.show(summary_of(verdicts))
