"""Put back the packages as they were before the latest install."""

from __future__ import annotations

import argparse
import importlib

from nbkit.commands.install import restart_advice, stale_modules
from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.host import Host
from nbkit.install.journal import Journal


def add_options(parser: argparse.ArgumentParser) -> None:
    """It takes only --json."""


def run(options: argparse.Namespace, console: Console) -> Result:
    journal = Journal(Host())
    with journal.locked():
        changes = journal.undo()
    importlib.invalidate_caches()
    stale = stale_modules(change.name for change in changes)
    rows = [(change.name, change.before or "removed") for change in changes]
    restored = {change.name: change.before for change in changes}
    report = Report(Table("Put back", rows), restart_advice(stale))
    return {"restored": restored, "next": "restart" if stale else "continue"}, report
