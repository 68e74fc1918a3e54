"""The one table of commands behind `nbkit` and `%accel`.

A command is a module with `add_options(parser)` and `run(options, console)`. Its docstring is
its help. None imports torch until it runs.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import takewhile
from typing import Any, NoReturn, TextIO

import nbkit
from nbkit.commands import (
    bench,
    build,
    check,
    data,
    doctor,
    info,
    install,
    kernel,
    patches,
    recommend,
    run_script,
    slurm,
    train,
    undo,
    validate,
)
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.errors import FallbackWarning, Finding, NbkitError, error, needing_the_stack

COMMANDS = {
    "info": info,
    "install": install,
    "undo": undo,
    "kernel": kernel,
    "check": check,
    "doctor": doctor,
    "build": build,
    "slurm": slurm,
    "run": run_script,
    "patches": patches,
    "data": data,
    "train": train,
    "recommend": recommend,
    "bench": bench,
    "validate": validate,
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise error("bad-option", f"{self.prog}: {message}", f"See `{self.prog} --help`.")


def make_parser(program: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=program, description=(nbkit.__doc__ or "").split("\n")[0])
    parser.add_argument("--version", action="version", version=f"nbkit {nbkit.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="nbkit")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.prog = f"{program} {name}"
        module.add_options(command)
        command.add_argument(
            "--json", action="store_true", help="print one JSON object; progress goes to stderr"
        )
    return parser


def run(
    program: str, words: Sequence[str], show: Callable[[Report], object], log: TextIO | None = None
) -> dict[str, Any]:
    """Run a command line, print its result, and return what --json would print.

    A command may add "value", an object for the magic to return, which is never printed.
    With `log`, progress and warnings go there.
    """
    if not words or list(words) == ["--json"]:
        words = ["info", *words]
    as_json = "--json" in takewhile(lambda word: word != "--", words)  # the rest is a job's own
    try:
        try:
            options = make_parser(program).parse_args(words)
        except SystemExit:  # --help and --version have printed
            return {}
        as_json = getattr(options, "json", False)  # after a script's name, it is the script's
        console = Console(log or (sys.stderr if as_json else sys.stdout))
        with _plain_warnings(log) as fallbacks, doctor.explaining(), needing_the_stack():
            result, report = COMMANDS[options.command or "info"].run(options, console)
    except NbkitError as failure:
        if as_json:
            _print_json({"error": asdict(failure.finding)})
        raise
    result = {**result, "warnings": [asdict(finding) for finding in fallbacks]}
    if as_json:
        _print_json({name: field for name, field in result.items() if name != "value"})
    elif report.blocks:
        if console.has_spoken:
            console.say("")
        show(report)
    return result


def _print_json(fields: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(fields, indent=2) + "\n")


@contextmanager
def _plain_warnings(log: TextIO | None) -> Iterator[list[Finding]]:
    """Show fallbacks without a file name and a line of source, and collect them for --json."""
    findings: list[Finding] = []
    usual = warnings.showwarning

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not isinstance(message, FallbackWarning):
            return usual(message, *details, **named)
        findings.append(message.args[0])
        Console(log or sys.stderr).say(f"Warning: {message}")

    warnings.showwarning = show
    try:
        yield findings
    finally:
        warnings.showwarning = usual
