"""Add a Jupyter kernel that starts inside the vendor's environment."""

from __future__ import annotations

import argparse

from nbkit.commands.options import Result, add_device
from nbkit.display.console import Console
from nbkit.display.report import Report
from nbkit.host import Host
from nbkit.launch.kernelspec import register, toolkit_to_load
from nbkit.survey import survey


def add_options(parser: argparse.ArgumentParser) -> None:
    add_device(parser)
    parser.add_argument("--name", help="the kernel's short name (default: nbkit-DEVICE)")


def run(options: argparse.Namespace, console: Console) -> Result:
    host = Host()
    machine = survey(host)
    toolkit = toolkit_to_load(machine, options.device)
    name, title = options.name or f"nbkit-{toolkit.kind}", f"Python ({toolkit})"
    folder = register(host, name, title, machine.python.executable, toolkit.activation())
    report = Report(
        f'Added the kernel "{title}" in {folder}.',
        "Reload the page, then choose it under Kernel > Change Kernel. A restart is not enough.",
    )
    return {"name": name, "display_name": title, "path": str(folder)}, report
