"""Compute on the device and compare with the CPU."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report, Table
from nbkit.doctor.check import check_device
from nbkit.host import Host
from nbkit.machine import DeviceChoice
from nbkit.survey import select, survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    kind, _ = select(machine, options.device)
    result = check_device(machine, DeviceChoice(kind, options.device.index), host)
    return result, Report(table(result))


def table(result: dict[str, Any]) -> Table:
    rows = [
        (d["device"], d["name"], f"{' and '.join(d['passed'])} are right")
        for d in result["devices"]
    ]
    return Table(f"torch {result['torch']} works", rows)
