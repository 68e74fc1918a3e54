"""Put back the packages as they were before the latest install."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result
from nbkit.display.console import Console
from nbkit.display.report import Table
from nbkit.host import Host
from nbkit.provision.flow import undo


def add_options(parser: argparse.ArgumentParser) -> None:
    """It takes only --json."""


def run(options: argparse.Namespace, console: Console) -> Result:
    changes, ending = undo(Host())
    rows = [(change.name, change.before or "removed") for change in changes]
    restored = {change.name: change.before for change in changes}
    report = ending.report(Table("Put back", rows))
    return {"restored": restored, "next": ending.next}, report
