"""Compute on the device and compare with the CPU."""

from __future__ import annotations

import argparse
from typing import Any

from nbkit.backends.selfcheck import check_on_device
from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.message import command, message
from nbkit.display.report import Report
from nbkit.doctor.check import check_device, needs_new_kernel, tables
from nbkit.doctor.imports import STACK, check_imports
from nbkit.doctor.kernels import check_kernels
from nbkit.errors import NbkitError, fall_back, not_installed
from nbkit.host import Host
from nbkit.install.advice import vetted
from nbkit.survey import select, survey
from nbkit.validate.full import check_in_full


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    text = "also run every kernel and graph operator there, for a bug report"
    parser.add_argument("--full", action="store_true", help=text)


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    selection = select(machine, options.device)
    if selection.passed_over:
        fall_back(selection.passed_over, "Only the CPU is checked.")
    try:
        result = check_device(machine, selection, host)
    except NbkitError as failure:
        raise NbkitError(vetted(failure.finding, machine)) from None
    if result["needs_activation"]:
        raise NbkitError(needs_new_kernel(selection))
    for finding in filter(None, check_imports(machine, host, STACK).values()):
        raise NbkitError(vetted(finding, machine))
    on_torch = [device for device in result["devices"] if device["framework"].startswith("torch")]
    if options.full and not on_torch:
        raise not_installed("torch")
    more: list[Any] = []
    if not check_kernels(selection, on_torch, check_on_device, host, console) and not options.full:
        more.append(
            message("{} also tries the graph operators.", command("check --full"))
            if on_torch
            else "nbkit has no kernels of its own to try here."
        )
    for device in on_torch if options.full else ():
        device["full"], report = check_in_full(machine, selection, device, host, console)
        more += report.blocks
    return result, Report(*tables(result), *more)
